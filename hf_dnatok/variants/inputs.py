"""`tokenize_variants`: the reference and alternate windows of variants, and the tokens that differ."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding

from hf_dnatok.core.request import read_strands
from hf_dnatok.engines.tensors import to_tensors
from hf_dnatok.files.coordinates import as_table
from hf_dnatok.genome import Genome
from hf_dnatok.genome.windows import whole_number
from hf_dnatok.hf.arguments import read_request
from hf_dnatok.hf.batches import batch_encoding
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.passes.outputs import ATTENTION, IDS
from hf_dnatok.passes.rows import Rows, from_ranges
from hf_dnatok.runtime.jit import jit
from hf_dnatok.variants.sites import alternate_windows, read_sites, valid_sites

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class VariantBatch:
    """Row `r` of `ref` differs from that of `alt` only in the tokens `ref_span[r]` and `alt_span[r]`."""

    ref: BatchEncoding
    alt: BatchEncoding
    ref_span: Any
    """[rows, 2]: half-open indices into the padded rows."""
    alt_span: Any
    variants: pa.Table
    """The rows that were kept."""
    skipped: dict[str, int]
    """The number of rows that `skip_invalid` dropped, by cause."""
    _masked: BatchEncoding | None = field(repr=False)

    @property
    def masked(self) -> BatchEncoding:
        """`ref` with the mask token all over its span."""
        if self._masked is None:
            raise ValueError("this tokenizer has no mask token, so there is no masked reference")
        return self._masked

    def __len__(self) -> int:
        return len(self.variants)


def _encode(tok: DNATokenizerFast, rows: Rows, reverse: Any) -> tuple[Arrays, np.ndarray]:
    """The model's inputs on the host, and the span of each row that is not padding."""
    padding = "do_not_pad" if tok.pad_token is None else "longest"
    options = {"return_tensors": "np", "return_attention_mask": True, "reverse_complement": reverse}
    request = read_request(tok, len(rows), False, padding_strategy=padding, **options)
    _, result = tok._submit(rows, request)
    if not result.plan.rectangular:
        raise ValueError(
            "the rows differ in length, and the tokenizer has no pad token. Set tok.pad_token or, "
            "for a vocabulary of single bases, give keep_length=True"
        )
    tok._eventual_warn_about_too_long_sequence(range(result.plan.widest), None, True)
    shape = (len(rows), result.plan.widest)
    inputs = {key: np.asarray(result.data[key], np.int64).reshape(shape) for key in request.keys}
    lengths = (inputs[ATTENTION] if ATTENTION in tok.model_input_names else inputs.pop(ATTENTION)).sum(1)
    starts = (shape[1] - lengths) * request.shape.pad_left
    return inputs, np.column_stack([starts, starts + lengths])


def _deliver(arrays: list[np.ndarray], tensors: str | None, device: str) -> list[Any]:
    if tensors == "pt":
        return to_tensors(arrays, device)
    return arrays if tensors == "np" else [array.tolist() for array in arrays]


def _encoding(inputs: Arrays, tensors: str | None, device: str) -> BatchEncoding:
    data = dict(zip(inputs, _deliver(list(inputs.values()), tensors, device), strict=True))
    return batch_encoding(data, None, 1, tensors == "pt" and device != "cpu")


def _position(window: int | None, position: int | None) -> int:
    if window is None:
        if position is not None:
            raise ValueError("position is an index into the window, so it needs window=")
        return 0
    window = whole_number("window", window, 1, 2**40)
    return window // 2 if position is None else whole_number("position", position, 0, window - 1)


def _strands(reverse: Any, given: int, kept: np.ndarray) -> Any:
    """A flag for each row that was given becomes one for each that was kept."""
    flags = read_strands(reverse, given, False)
    return flags if isinstance(flags, bool) else flags[kept]


def tokenize_variants(
    tok: DNATokenizerFast,
    genome: Genome,
    variants: Any,
    window: int | None = None,
    position: int | None = None,
    *,
    keep_length: bool = False,
    reverse_complement: Any = False,
    skip_invalid: bool = False,
    kmers: str | None = None,
    return_tensors: str | None = "pt",
) -> VariantBatch:
    """Tokenize each variant's window with REF and with ALT, and find the tokens that differ.

    `variants` is a table, a data frame or a dict of columns, with `chrom`, `pos` (from 1), `ref` and `alt`.
    The reference window has `window` bases, with REF starting at index `position`, by default the middle.
    Without `window`, the columns `start` and `end` fix it. The alternate has the same flanks, and with
    `keep_length` is trimmed or extended on the right.

    A row that cannot be placed, such as one whose REF differs from the genome, is a `ValueError`, or with
    `skip_invalid` is dropped. `kmers` is as at loading. `return_tensors` is "pt", "np" or None for lists.
    """
    if not isinstance(tok, DNATokenizerFast):
        raise TypeError(f'load the tokenizer with tokenizer_type="dnatok"; this is a {type(tok).__name__}')
    if not isinstance(genome, Genome):
        raise TypeError(f"genome must be an hf_dnatok.Genome, not {type(genome).__name__}")
    if return_tensors not in ("pt", "np", None):
        raise ValueError(f'return_tensors must be "pt", "np" or None, not {return_tensors!r}')
    tok, contigs, table = tok._for_sequence(kmers), genome._contigs, as_table(variants)
    sites = read_sites(table, contigs, window, _position(window, position))
    sites, kept, skipped = valid_sites(sites, contigs, skip_invalid)
    reverse = _strands(reverse_complement, len(table), kept)

    bases, offsets = contigs.read(sites.contigs, sites.starts, sites.ends)
    ref, ref_span = _encode(tok, from_ranges(bases, offsets[:-1], offsets[1:]), reverse)
    alt, alt_span = _encode(tok, from_ranges(*alternate_windows(sites, contigs, keep_length)), reverse)
    narrow(ref[IDS], ref_span, alt[IDS], alt_span)

    form = (return_tensors, tok.device if return_tensors == "pt" else "cpu")
    masked = None
    if tok.mask_token is not None:
        masked = _encoding(ref | {IDS: filled(ref[IDS], ref_span, tok.mask_token_id)}, *form)
    spans = _deliver([ref_span, alt_span], *form)
    rows = table.take(kept) if skipped else table
    return VariantBatch(
        _encoding(ref, *form), _encoding(alt, *form), spans[0], spans[1], rows, skipped, masked
    )


@jit
def narrow(ref: np.ndarray, ref_spans: np.ndarray, alt: np.ndarray, alt_spans: np.ndarray) -> None:
    """Take from each pair of spans their longest common prefix, and then their longest common suffix."""
    for row in range(len(ref)):
        r, r_end, a, a_end = ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1]
        while r < r_end and a < a_end and ref[row, r] == alt[row, a]:
            r, a = r + 1, a + 1
        while r < r_end and a < a_end and ref[row, r_end - 1] == alt[row, a_end - 1]:
            r_end, a_end = r_end - 1, a_end - 1
        ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1] = r, r_end, a, a_end


def filled(ids: np.ndarray, spans: np.ndarray, value: int) -> np.ndarray:
    """A copy of `ids` with `value` in each row's span."""
    sizes = spans[:, 1] - spans[:, 0]
    rows = np.arange(len(ids)).repeat(sizes)
    copy = ids.copy()
    copy[rows, np.arange(len(rows)) + (spans[:, 1] - sizes.cumsum())[rows]] = value
    return copy
