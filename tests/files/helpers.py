import contextlib
from unittest import mock

from hypothesis import settings

from hf_dnatok.files import batch, fastx, read_sequences

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, name, content, **options):
    return list(read_sequences(saved(folder, name, content), **options))


@contextlib.contextmanager
def tiny(block=5, bases=7, records=3):
    """Put block and batch seams all over a small file."""
    with (
        mock.patch.object(fastx, "SCAN_BYTES", block),
        mock.patch.multiple(batch, BASES=bases, RECORDS=records),
    ):
        yield
