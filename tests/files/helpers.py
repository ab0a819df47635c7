import contextlib
from unittest import mock

from hypothesis import settings

from hf_dnatok.files import batch, read_sequences, scanning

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
        mock.patch.object(scanning, "BLOCK", block),
        mock.patch.multiple(batch, BASES=bases, RECORDS=records),
    ):
        yield
