"""Sample calls that make the core compile each of its kernels. None needs transformers."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from hf_dnatok.compiler.class_rules import DnaRegions, with_rule
from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.core.flat import FlatBatch, flatten_integers
from hf_dnatok.core.preparation import Preparation
from hf_dnatok.core.request import Request
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.workers import WORKERS
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.chunk import FAN
from hf_dnatok.passes.outputs import DERIVED, IDS, OFFSETS
from hf_dnatok.passes.plan import LONGEST, LONGEST_FIRST, Shape

_MERGES = [("A", "A"), ("G", "T"), ("AA", "GT")]
_WIDE_ID = 2**15


def _definition(merges: list[tuple[str, str]], unknown_id: int, pre_tokenizer: object = None) -> str:
    letters = pre_tokenizers.ByteLevel.alphabet() if pre_tokenizer else "ACGT"
    vocab = {token: id for id, token in enumerate([*sorted(letters), *map("".join, merges)], 1)}
    tokenizer = Tokenizer(models.BPE(vocab | {"?!": unknown_id}, merges, unk_token="?!"))
    if pre_tokenizer:
        tokenizer.pre_tokenizer = pre_tokenizer
    return tokenizer.to_str()


def sample_definitions() -> Iterator[str]:
    """Yield a definition for each structure that tables can have."""
    for unknown_id in (0, _WIDE_ID):
        for merges in (_MERGES, []):
            yield _definition(merges, unknown_id)
    yield _definition(_MERGES[::-1], 0)
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    yield _definition(_MERGES, 0, byte_level)
    yield _definition(_MERGES, 0, with_rule(DnaRegions(2, _WIDE_ID, "A", False, []), byte_level))


def encode_all_ways(definition: str, overlap: int) -> None:
    """Compile what calls on this definition use."""
    encoder = Encoder(definition, Preparation(overlap=overlap), Tally())
    WORKERS.hire(1)
    plain = Request(Shape(pad_to=LONGEST), quiet=True)
    requests = [
        plain,
        replace(plain, flat=True),
        replace(plain, reverse=True),
        replace(plain, keys=(IDS, OFFSETS), trim="left", shape=Shape(LONGEST_FIRST, 16, truncate_left=True)),
        replace(plain, keys=(IDS, OFFSETS, *DERIVED)),
    ]
    opening = "Text <dna>" * bool(encoder.reference.regions)
    for texts in ((opening + "ACGTAC",), (opening + "ACGTAN" * CPU.geometry.chunk,)):
        for request in requests:
            with contextlib.suppress(Unsupported, ValueError):  # some vocabularies refuse some of these
                encoder.encode(texts, request)
    if opening:
        encoder.encode((opening,) * 100, plain)
    if isinstance(program := encoder.gate.program(), ScanProgram):
        # A long repeat needs the kernels that map seams, but only with merges such as these.
        sample = _definition(_MERGES, _WIDE_ID * (program.token_dtype is not np.int16))
        Encoder(sample, Preparation(), Tally()).encode(("C" + "A" * CPU.geometry.chunk * (FAN + 1),), plain)


def pad_and_decode() -> None:
    """Compile what `pad` and `decode` use."""
    ids = flatten_integers([[1, 2], [3]])
    for dtype in (np.int32, np.int64, np.float32):
        FlatBatch({IDS: ids.values.astype(dtype)}, ids.bounds).padded(2, False, {}, with_mask=True)
    decoder = Encoder(next(sample_definitions()), Preparation(), Tally()).decoder
    assert decoder
    decoder.decode(ids, ())
    frozen = np.frombuffer(ids.values.tobytes(), np.int64)  # as from Arrow or a memory map
    decoder.decode(flatten_integers(frozen[None]), ())
