"""`tokenize_variants`: the reference and alternate windows of variants, and the tokens that differ."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from transformers import BatchEncoding

from hf_dnatok.compiler.stages import WHOLE_CODONS, has_rule
from hf_dnatok.core.request import read_strands, strings_of
from hf_dnatok.core.results import convert
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.core.vocabulary import DNA, RNA
from hf_dnatok.files.coordinates import as_table
from hf_dnatok.genome import Genome
from hf_dnatok.hf.batch_encoding import batch_encoding
from hf_dnatok.hf.calls import call_request, sequence_encoder
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.hf.transformers_internals import warn_if_too_long
from hf_dnatok.passes.outputs import ATTENTION, IDS, TOKEN_MASK, TYPES
from hf_dnatok.passes.rows import Rows, from_ranges
from hf_dnatok.runtime.jit import jit
from hf_dnatok.variants.sites import read_sites, read_windows, valid_sites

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
        """`ref`, with the mask token all over its span."""
        if self._masked is None:
            raise ValueError("this tokenizer has no mask token, so there is no masked reference")
        return self._masked

    def __len__(self) -> int:
        return len(self.variants)


class _Side(NamedTuple):
    """The model's inputs for one allele of each variant, and the span of each row that is not padding."""

    inputs: Arrays
    spans: np.ndarray


def _flip_rna(encoder: SequenceEncoder, rows: Rows, flags: np.ndarray) -> Rows:
    """Put the flagged rows on their other strand as RNA.

    The encoder takes a row for RNA only if it has a U, so one is added, and its complement dropped.
    """
    letters = rows.text.copy()
    for row in np.flatnonzero(flags).tolist():
        (text,) = strings_of(encoder.reference.strands.orient((rows.string(row) + "U",), True))
        letters[rows.starts[row] : rows.stops[row]] = np.frombuffer(text[1:].encode(), np.uint8)
    return from_ranges(letters, rows.starts, rows.stops)


def _encode(tok: DNATokenizerFast, encoder: SequenceEncoder, rows: Rows, reverse: Any) -> list[_Side]:
    """Encode the windows with REF and those with ALT in one call, and pad each half to its longest row."""
    request = call_request(tok, len(rows), return_attention_mask=False, return_tensors="np")
    request.flat, request.reverse = True, reverse
    request.keys += (TOKEN_MASK,) * encoder.vocabulary.regions
    result = encoder.encode(rows, request)
    warn_if_too_long(tok, result.plan.widest)
    both, count, sides = result.flat_batch(), len(rows) // 2, []
    pad_id = tok.pad_token_id
    fills = {IDS: pad_id, TYPES: tok.pad_token_type_id}
    left = tok.padding_side == "left"
    for batch in (both.rows(0, count), both.rows(count)):
        lengths = batch.lengths
        width, spans = int(lengths.max(initial=0)), np.zeros((count, 2), np.int64)
        if pad_id is None and batch.bounds[-1] < count * width:
            raise ValueError(
                "the rows differ in length, and the tokenizer has no pad token. Set tok.pad_token or, "
                "for a vocabulary of single bases, give keep_length=True"
            )
        spans[:, 0], spans[:, 1] = (width - lengths, width) if left else (0, lengths)
        sides.append(_Side(batch.padded(width, left, fills, ATTENTION in tok.model_input_names), spans))
    return sides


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
    molecule: str | None = None,
    return_tensors: str | None = "pt",
) -> VariantBatch:
    """Tokenize each variant's window with REF and with ALT, and find the tokens that differ.

    Args:
        tok: The model's tokenizer.
        genome: The reference, or the proteins.
        variants: A table, a data frame or a dict of columns, with `chrom`, `pos` (from 1), `ref` and `alt`,
            or with a column of variants such as `1-17-G-A` or `G10A`. An empty allele is `-`, as in MAF.
        window: How many bases or residues the reference window has. Without it, the columns `start` and
            `end` fix it or, failing those, it is the whole protein. It stops at a protein's ends.
        position: The index in the window at which REF starts, by default the middle.
        keep_length: Trim or extend the alternate window on the right. Otherwise it has the same flanks.
        reverse_complement: Encode the other strand: True, or a bool for each variant.
        skip_invalid: Drop a row that cannot be placed, such as one whose REF differs from the genome, where
            that would be a `ValueError`.
        kmers: As at loading.
        molecule: As at loading.
        return_tensors: "pt", "np", or None for lists.

    Returns:
        The padded inputs `ref`, `alt` and `masked`, the spans of tokens in which the first two differ, and
        the `variants` that were kept. For Carbon, the inputs include `token_mask`.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAGGCTTAACCGTATGCAT\\n")
        >>> tok, genome = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL), hf_dnatok.Genome("genome.fa")
        >>> variants = {"chrom": ["chr1"], "pos": [8], "ref": ["G"], "alt": ["T"]}
        >>> batch = hf_dnatok.tokenize_variants(tok, genome, variants, window=8)
        >>> tok.decode_sequence(batch.ref["input_ids"]), tok.decode_sequence(batch.alt["input_ids"])
        (['TACAGGCT'], ['TACATGCT'])
    """
    encoder = sequence_encoder(tok, kmers, molecule)
    if not isinstance(genome, Genome):
        raise TypeError(f"genome must be an hf_dnatok.Genome, not {type(genome).__name__}")
    if return_tensors not in ("pt", "np", None):
        raise ValueError(f'return_tensors must be "pt", "np" or None, not {return_tensors!r}')
    contigs, table = genome.contigs, as_table(variants)
    vocabulary = encoder.vocabulary
    if genome.protein and vocabulary.molecule in (DNA, RNA):
        raise ValueError(
            f"{genome.path} holds proteins, but the tokenizer is for {vocabulary.molecule.upper()}. If it "
            'takes amino acids too, give molecule="protein"'
        )
    protein = vocabulary.protein or genome.protein
    codons = has_rule(encoder.reference.stages["pre_tokenizer"], WHOLE_CODONS)
    sites = read_sites(table, contigs, window, position, protein)
    if codons and ((sites.ends - sites.starts) % 3).any():
        raise ValueError("the tokenizer takes whole codons, so the size of a window must be a multiple of 3")
    sites, kept, skipped = valid_sites(sites, contigs, skip_invalid, protein, codons and not keep_length)
    reverse = reverse_complement is not False and read_strands(reverse_complement, len(table))
    t_and_u = not protein and vocabulary.letters >= {"T", "U"}
    windows, rna = read_windows(sites, contigs, keep_length, protein, t_and_u)
    if reverse is not False:
        reverse = np.full(len(table), reverse)[kept]
        if protein and reverse.any():
            raise ValueError("a protein has no reverse complement")
        windows = _flip_rna(encoder, windows, np.tile(reverse & rna, 2))
        reverse = read_strands(reverse & ~rna, len(rna), pair=True)
    (ref, ref_span), (alt, alt_span) = _encode(tok, encoder, windows, reverse)
    masked, mask_id, other = ref[IDS].copy(), tok.mask_token_id, alt[IDS]
    if vocabulary.regions:  # two k-mers with one id differ if more of one is filling
        masked, other = masked | ref[TOKEN_MASK] << 32, other | alt[TOKEN_MASK] << 32
    _narrow(masked, ref_span, other, alt_span, mask_id or 0)
    if vocabulary.regions:
        masked &= 2**32 - 1
    device = tok.device if return_tensors == "pt" else "cpu"

    def encoding(inputs: Arrays) -> BatchEncoding:
        data = dict(zip(inputs, convert(list(inputs.values()), return_tensors, device), strict=True))
        return batch_encoding(data, on_gpu=device != "cpu")

    ref_span, alt_span = convert([ref_span, alt_span], return_tensors, device)
    rows = table.filter(kept) if skipped else table
    with_mask = None if mask_id is None else encoding(ref | {IDS: masked})
    return VariantBatch(encoding(ref), encoding(alt), ref_span, alt_span, rows, skipped, with_mask)


@jit
def _narrow(
    ref: np.ndarray, ref_spans: np.ndarray, alt: np.ndarray, alt_spans: np.ndarray, mask: int
) -> None:
    """Narrow each pair of spans by their common prefix and then suffix, and mask that of `ref`."""
    for row in range(len(ref)):
        r, r_end, a, a_end = ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1]
        while r < r_end and a < a_end and ref[row, r] == alt[row, a]:
            r, a = r + 1, a + 1
        while r < r_end and a < a_end and ref[row, r_end - 1] == alt[row, a_end - 1]:
            r_end, a_end = r_end - 1, a_end - 1
        ref_spans[row, 0], ref_spans[row, 1], alt_spans[row, 0], alt_spans[row, 1] = r, r_end, a, a_end
        for place in range(r, r_end):
            ref[row, place] = mask
