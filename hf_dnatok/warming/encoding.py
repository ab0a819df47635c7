"""A call of each kind that the core compiles code for. None needs transformers."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.core.integers import flatten
from hf_dnatok.core.request import Request
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.seams import FAN
from hf_dnatok.passes.outputs import DERIVED, IDS, OFFSETS
from hf_dnatok.passes.windows import LONGEST, Shape

_MERGES = [("A", "C"), ("G", "T"), ("AC", "GT")]
_WIDE_ID = 2**15


def _definition(merges: list[tuple[str, str]], unknown_id: int, pre_tokenizer: object = None) -> str:
    letters = pre_tokenizers.ByteLevel.alphabet() if pre_tokenizer else "ACGT"
    vocab = {token: id for id, token in enumerate([*sorted(letters), *map("".join, merges)], 1)}
    tokenizer = Tokenizer(models.BPE(vocab | {"?!": unknown_id}, merges, unk_token="?!"))
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer.to_str()


def sample_definitions() -> Iterator[str]:
    """A tokenizer for each structure that tables can have."""
    for unknown_id in (0, _WIDE_ID):
        for merges in (_MERGES, []):
            yield _definition(merges, unknown_id)
    yield _definition(_MERGES[::-1], 0)
    yield _definition(_MERGES, 0, pre_tokenizers.ByteLevel(add_prefix_space=False))


def encode_all_ways(definition: str, overlap: int) -> None:
    encoder = Encoder(definition, overlap, Tally())
    plain = Request(Shape(pad_to=LONGEST), quiet=True)
    requests = [
        plain,
        replace(plain, flat=True),
        replace(plain, reverse=True),
        replace(plain, keys=(IDS, OFFSETS, *DERIVED)),
    ]
    # Long repeats whose chunks do not settle at once go through the maps of their seams.
    long = "CAT" + "ACAC" * (CPU.geometry.chunk * FAN // 4) + "N" + "ACGT" * 8
    geometry, CPU.geometry = CPU.geometry, replace(CPU.geometry, patience=0)
    try:
        for texts in (("ACGT",), (long,)):
            for request in requests:
                with contextlib.suppress(Unsupported, ValueError):  # as some vocabularies refuse some
                    encoder.encode(texts, request)
    finally:
        CPU.geometry = geometry


def pad_and_decode() -> None:
    ids, bounds = flatten([[1, 2], [3]])
    decoder = Encoder(next(sample_definitions()), 0, Tally()).decoder()
    decoder.decode(ids, bounds, ())
    frozen = np.frombuffer(ids.tobytes(), np.int64)  # as from Arrow or a memory map
    decoder.decode(*flatten(frozen[None]), ())
