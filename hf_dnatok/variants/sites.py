"""Variants in a genome: their windows, the checks that they must pass, and their bases."""

from reprlib import repr as shortened
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import flat_bytes
from hf_dnatok.genome.contigs import Contigs
from hf_dnatok.genome.windows import whole_number
from hf_dnatok.kernels.fields import CASE_BIT
from hf_dnatok.passes.rows import Rows, from_ranges
from hf_dnatok.variants.alleles import EMPTY_ALLELE, UNCHANGED, not_plain, rows_with
from hf_dnatok.variants.variant_tables import find_roles, variant_columns

# For comparing REF with the genome: upper case, and among bases T for U.
_AS_RESIDUE = np.frombuffer(bytes(range(256)).upper(), np.uint8)
_AS_BASE = np.frombuffer(bytes(range(256)).upper().replace(b"U", b"T"), np.uint8)
_T, _U = b"tu"


class Sites(NamedTuple):
    """Variants as columns. REF covers `places` to `stops`, in a window from `starts` to `ends`, from 0."""

    names: pa.LargeStringArray
    refs: pa.LargeStringArray
    alts: pa.LargeStringArray
    contigs: np.ndarray
    places: np.ndarray
    stops: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    not_sequence: np.ndarray


def _fixed_windows(table: pa.Table, places: np.ndarray, stops: np.ndarray) -> list[np.ndarray] | None:
    """Return the columns `start` and `end`, if the table has them. Raise if they are not windows."""
    found = coordinates.find_columns(table.column_names, {"start": ["start"], "end": ["end"]})
    if len(found) < 2:
        return None
    place = coordinates.numbered("variants", range(len(table)), "row")
    starts, ends = (coordinates.whole_numbers(table[name], name, place) for name in found.values())
    # A variant's own start may count from 1, and may leave out the base that VCF puts before an indel.
    is_own = (ends - starts <= (stops - places).clip(1)) & (starts >= places) & (starts <= places + 2)
    for row in np.flatnonzero(is_own):
        raise ValueError(f"{place(row)}: start and end are the variant's own, not a window's; give window=")
    return [starts, ends]


def read_sites(
    table: pa.Table, contigs: Contigs, window: int | None, position: int | None, protein: bool
) -> Sites:
    """Place each variant at `position` in a `window`, between `start` and `end`, or in its whole protein."""
    own = variant_columns(table, find_roles(table, "variants", {}))
    names, refs, alts = (coordinates.as_text(own[role]) for role in ("chrom", "ref", "alt"))
    numbers = contigs.find_all(names)
    if protein and len(contigs.names) == 1:
        numbers[coordinates.among(names, [""])] = 0
    place = coordinates.numbered("variants", range(len(table)), "row")
    places = coordinates.whole_numbers(own["pos"], "pos", place) - 1
    odd_refs, odd_alts = not_plain(refs, protein), not_plain(alts, protein)
    if (odd := odd_refs | odd_alts).any():
        inserted = coordinates.among(refs, [EMPTY_ALLELE]) & ~odd_alts
        deleted = coordinates.among(alts, [EMPTY_ALLELE]) & ~odd_refs
        nothing = pa.scalar("", refs.type)
        refs, alts = pc.if_else(inserted, nothing, refs), pc.if_else(deleted, nothing, alts)
        places, odd = places + inserted, odd & ~(inserted | deleted)  # An insertion follows its position.
    stops, lengths = places + np.diff(flat_bytes(refs)[1]), contigs.lengths[numbers.clip(0)]
    if window is not None:
        window = whole_number("window", window, 1, 2**40)
        position = window // 2 if position is None else whole_number("position", position, 0, window - 1)
        starts, ends = places - position, places + (window - position)
    elif position is not None:
        raise ValueError("position is an index into the window, so it needs window=")
    elif fixed := _fixed_windows(table, places, stops):
        starts, ends = fixed
    elif protein:
        starts, ends = np.zeros_like(lengths), lengths
    else:
        raise ValueError("give window=, or variants with the columns start and end")
    if protein:  # It has no letter to pad with, since N is asparagine.
        starts, ends = starts.clip(0, lengths), ends.clip(0, lengths)
    return Sites(names, refs, alts, numbers, places, stops, starts, ends, odd)


def _reason(sites: Sites, contigs: Contigs, row: int, cause: str, protein: bool) -> str:
    """Return the message for a row that is invalid for `cause`."""
    name, ref, alt = (cells[row].as_py() for cells in sites[:3])
    contig, place, stop, start, end, _ = (numbers[row] for numbers in sites[3:])
    alleles = f"REF {shortened(ref)} and ALT {shortened(alt)}"
    if cause == "unknown_contig":
        return contigs.not_found(name)
    if cause == "not_sequence":
        return f"{alleles} must each be one or more {'amino acids' if protein else 'of A, C, G, T, U and N'}"
    if cause == "frameshift":
        return f"{alleles} shift the frame, and the tokenizer takes whole codons (see keep_length)"
    if cause == "ref_outside_window":
        return f"REF covers {place}-{stop}, which does not fit the window {start}-{end} (from 0, half-open)"
    there = f"the contig has {contigs.lengths[contig]} {'residues' if protein else 'bases'}"
    if place >= 0 and stop <= contigs.lengths[contig]:
        there = f"the genome has {shortened(contigs.read_one(contig, place, stop).upper())}"
    return (
        f"REF is {shortened(ref)}, but {there}. The variants may be for another build of the genome, or have "
        "0-based positions, where pos counts from 1"
    )


def valid_sites(
    sites: Sites, contigs: Contigs, skip: bool, protein: bool, in_frame: bool
) -> tuple[Sites, np.ndarray, dict[str, int]]:
    """Return the valid sites, a flag for each site that is one, and with `skip` the others by cause."""
    letters, offsets = contigs.read(known := sites.contigs.clip(0), sites.places, sites.stops)
    refs, fold = flat_bytes(sites.refs)[0], _AS_RESIDUE if protein else _AS_BASE
    differs = rows_with((fold.take(letters) != fold.take(refs)) & (refs != ord(UNCHANGED)), offsets)
    faults = {  # A row counts under its first.
        "unknown_contig": sites.contigs < 0,
        "not_sequence": sites.not_sequence,
        "ref_differs": differs | (sites.places < 0) | (sites.stops > contigs.lengths[known]),
        "ref_outside_window": (sites.places < sites.starts) | (sites.stops > sites.ends),
    }
    if in_frame:
        faults["frameshift"] = np.diff(flat_bytes(sites.alts)[1] - offsets) % 3 != 0
    kept, skipped = np.ones(len(known), bool), {}
    for cause, flags in faults.items():
        if len(rows := np.flatnonzero(flags & kept)):
            if not skip:
                row, reason = rows[0], _reason(sites, contigs, rows[0], cause, protein)
                raise ValueError(
                    f"variants, row {row} ({sites.names[row]}:{sites.places[row] + 1}): {reason}. "
                    f"This holds for {len(rows)} of {len(kept)} rows; skip_invalid=True drops them"
                )
            kept[rows], skipped[cause] = False, len(rows)
    valid = Sites._make(column.take(np.flatnonzero(kept)) for column in sites) if skipped else sites
    return valid, kept, skipped


def _spelt_alts(sites: Sites, ref: Rows, t_and_u: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the letters of ALT as the windows `ref` spell them, and whether each window is RNA.

    A letter takes the case of the one that it replaces or, past the end of REF, follows.
    """
    letters, offsets = flat_bytes(sites.alts)
    rna, rows = np.zeros(len(ref), bool), np.arange(len(ref)).repeat(np.diff(offsets))
    places = np.minimum((sites.places - offsets[:-1])[rows] + np.arange(len(rows)), sites.stops[rows] - 1)
    replaced = ref.text.take(ref.starts[rows] + (places - sites.starts[rows]).clip(0))
    letters = np.where(letters == ord(UNCHANGED), replaced, letters) | CASE_BIT
    if t_and_u and ((text := ref.text | CASE_BIT) == _U).any() | (letters == _U).any():
        has_t, has_u = (np.logical_or.reduceat(text == base, ref.starts) for base in (_T, _U))
        rna = ~has_t & (has_u | rows_with(letters == _U, offsets))
        letters[(letters == _T) & rna[rows]] = _U
        letters[(letters == _U) & (has_t & ~has_u)[rows]] = _T
    return letters - CASE_BIT + (replaced & CASE_BIT), rna


def read_windows(
    sites: Sites, contigs: Contigs, keep_length: bool, protein: bool, t_and_u: bool
) -> tuple[Rows, Rows, np.ndarray]:
    """Return the windows with REF, those with ALT, and whether each is RNA.

    That is looked for only with `t_and_u`, which says that the vocabulary tells the two apart.
    """
    letters, offsets = contigs.read(sites.contigs, sites.starts, sites.ends)
    ref = from_ranges(letters, offsets[:-1], offsets[1:])
    (alleles, rna), allele_offsets = _spelt_alts(sites, ref, t_and_u), flat_bytes(sites.alts)[1]
    sizes = np.diff(allele_offsets)
    ends = sites.ends + (sites.stops - sites.places - sizes).clip(0) * keep_length
    if protein:
        ends = np.minimum(ends, contigs.lengths[sites.contigs])
    # The left flank is read with room for ALT after it.
    firsts = np.column_stack([sites.starts, sites.stops])
    lasts = np.column_stack([sites.places + sizes, ends])
    letters, offsets = contigs.read(sites.contigs.repeat(2), firsts.ravel(), lasts.ravel())
    letters[np.repeat(offsets[1::2] - allele_offsets[1:], sizes) + np.arange(len(alleles))] = alleles
    starts, stops = offsets[:-1:2].copy(), offsets[2::2].copy()
    if keep_length:
        stops = np.minimum(stops, starts + sites.ends - sites.starts)
    return ref, from_ranges(letters, starts, stops), rna
