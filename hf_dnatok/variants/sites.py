"""Variants in a genome: their windows, the checks that they must pass, and their bases."""

from reprlib import repr as shortened
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import flat_bytes, strings
from hf_dnatok.genome.contigs import Contigs
from hf_dnatok.genome.windows import whole_number
from hf_dnatok.kernels.fields import CASE_BIT, ix
from hf_dnatok.passes.rows import Rows, from_ranges
from hf_dnatok.runtime.jit import inlined, jit
from hf_dnatok.variants.alleles import EMPTY_ALLELE, UNCHANGED, not_plain
from hf_dnatok.variants.variant_tables import find_roles, variant_columns

# For comparing REF with the genome: upper case, and among bases T for U.
_AS_RESIDUE = np.frombuffer(bytes(range(256)).upper(), np.uint8)
_AS_BASE = np.frombuffer(bytes(range(256)).upper().replace(b"U", b"T"), np.uint8)
_T, _U, _UNCHANGED = b"tu" + UNCHANGED.encode()

Alleles = tuple[np.ndarray, np.ndarray]  # the letters of all rows end to end, and each row's offset in them


class Sites(NamedTuple):
    """Variants as columns. REF covers `places` to `stops`, in a window from `starts` to `ends`, from 0."""

    names: pa.LargeStringArray
    refs: Alleles
    alts: Alleles
    contigs: np.ndarray
    places: np.ndarray
    stops: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    not_sequence: np.ndarray

    def take(self, rows: np.ndarray) -> "Sites":
        refs, alts = (flat_bytes(strings(*alleles).take(rows)) for alleles in (self.refs, self.alts))
        return Sites(self.names.take(rows), refs, alts, *(column[rows] for column in self[3:]))


def _sizes(alleles: Alleles) -> np.ndarray:
    return alleles[1][1:] - alleles[1][:-1]


def _fixed_windows(table: pa.Table, places: np.ndarray, stops: np.ndarray) -> list[np.ndarray] | None:
    """Return the columns `start` and `end`, if there are any. Raise if they only span the variant itself."""
    found = coordinates.find_columns(table.column_names, {"start": ["start"], "end": ["end"]})
    if len(found) < 2:
        return None
    place = coordinates.numbered("variants", range(len(table)), "row")
    starts, ends = (coordinates.whole_numbers(table[name], name, place) for name in found.values())
    # A variant's own start may count from 1, and may leave out the base that VCF puts before an indel.
    is_own = (ends - starts <= (stops - places).clip(1)) & (starts >= places) & (starts <= places + 2)
    for row in is_own.nonzero()[0]:
        raise ValueError(f"{place(row)}: start and end are the variant's own, not a window's; give window=")
    return [starts, ends]


def read_sites(
    table: pa.Table, contigs: Contigs, window: int | None, position: int | None, protein: bool
) -> Sites:
    """Place each variant at `position` in a `window`, between `start` and `end`, or in its whole protein."""
    own = variant_columns(table, find_roles(table, "variants", {}))
    names, *alleles = (coordinates.as_text(own[role]) for role in ("chrom", "ref", "alt"))
    refs, alts = map(flat_bytes, alleles)
    numbers = contigs.find_all(names)
    if protein and len(contigs.names) == 1:
        numbers[coordinates.among(names, [""])] = 0
    place = coordinates.numbered("variants", range(len(table)), "row")
    places = coordinates.whole_numbers(own["pos"], "pos", place) - 1
    odd_refs, odd_alts = not_plain(refs, protein), not_plain(alts, protein)
    if np.count_nonzero(odd := odd_refs | odd_alts):
        inserted = coordinates.among(alleles[0], [EMPTY_ALLELE]) & ~odd_alts
        deleted = coordinates.among(alleles[1], [EMPTY_ALLELE]) & ~odd_refs
        nothing = pa.scalar("", names.type)
        refs = flat_bytes(pc.if_else(inserted, nothing, alleles[0]))
        alts = flat_bytes(pc.if_else(deleted, nothing, alleles[1]))
        places, odd = places + inserted, odd & ~(inserted | deleted)  # An insertion follows its position.
    stops, lengths = places + _sizes(refs), contigs.lengths.take(numbers, mode="clip")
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
    name, ref, alt = (
        cells[row].as_py() for cells in (sites.names, strings(*sites.refs), strings(*sites.alts))
    )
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


@jit
def _compare_refs(refs: Alleles, found: np.ndarray, fold: np.ndarray, differs: np.ndarray) -> None:
    """Flag the rows whose REF is not what was `found` in the genome, when both are read through `fold`."""
    letters, offsets = refs
    for row in range(len(differs)):
        for i in range(offsets[row], offsets[row + 1]):
            differs[row] |= fold[letters[i]] != fold[found[i]] and letters[i] != _UNCHANGED


def valid_sites(
    sites: Sites, contigs: Contigs, skip: bool, protein: bool, in_frame: bool
) -> tuple[Sites, np.ndarray, dict[str, int]]:
    """Return the valid sites, which of `sites` they are, and with `skip` how many had each fault."""
    known = np.maximum(sites.contigs, 0)
    found, _ = contigs.read(known, sites.places, sites.stops)
    differs = (sites.places < 0) | (sites.stops > contigs.lengths[known])
    _compare_refs(sites.refs, found, _AS_RESIDUE if protein else _AS_BASE, differs)
    faults = {  # A row with several faults counts under the first.
        "unknown_contig": sites.contigs < 0,
        "not_sequence": sites.not_sequence,
        "ref_differs": differs,
        "ref_outside_window": (sites.places < sites.starts) | (sites.stops > sites.ends),
    }
    if in_frame:
        faults["frameshift"] = (_sizes(sites.alts) - _sizes(sites.refs)) % 3 != 0
    kept, skipped = np.ones(len(known), bool), {}
    for cause, flags in faults.items():
        if len(rows := (flags & kept).nonzero()[0]):
            if not skip:
                row, reason = rows[0], _reason(sites, contigs, rows[0], cause, protein)
                raise ValueError(
                    f"variants, row {row} ({sites.names[row]}:{sites.places[row] + 1}): {reason}. "
                    f"This holds for {len(rows)} of {len(kept)} rows; skip_invalid=True drops them"
                )
            kept[rows], skipped[cause] = False, len(rows)
    return sites.take(np.flatnonzero(kept)) if skipped else sites, kept, skipped


@inlined
def _holds(letters: np.ndarray, lower_case: int) -> bool:
    """Return whether one of `letters` is this one, in either case."""
    found = False
    for i in range(len(letters)):  # no early exit, so that the loop vectorizes
        found |= letters[i] | CASE_BIT == lower_case
    return found


@inlined
def _append(out: np.ndarray, size: int, letters: np.ndarray) -> int:
    """Copy `letters` to `out[size:]`, and return where they end."""
    for i in range(len(letters)):
        out[ix(size + i)] = letters[i]
    return size + len(letters)


@inlined
def _respell(alt: np.ndarray, window: np.ndarray, place: int, stop: int, t_and_u: bool) -> bool:
    """Spell ALT, in place, like the `window` where it replaces `place` to `stop`. Return whether that is RNA.

    A letter takes the case of the one that it replaces or, past the end of REF, follows.
    """
    has_t, has_u = t_and_u and _holds(window, _T), t_and_u and _holds(window, _U)
    rna = t_and_u and not has_t and (has_u or _holds(alt, _U))
    for i in range(len(alt)):
        replaced = window[max(min(place + i, stop - 1), 0)] if len(window) else alt[i]
        letter = (replaced if alt[i] == _UNCHANGED else alt[i]) | CASE_BIT
        letter = _U if letter == _T and rna else _T if letter == _U and has_t and not has_u else letter
        alt[i] = letter - CASE_BIT + (replaced & CASE_BIT)
    return rna


@jit
def _write_windows(
    bases: np.ndarray,
    offsets: np.ndarray,
    sites: tuple[np.ndarray, ...],
    alts: Alleles,
    keep_length: bool,
    t_and_u: bool,
    out: np.ndarray,
    bounds: np.ndarray,
    rna: np.ndarray,
) -> None:
    """Write each variant's window with REF to `out`, and then each one's with ALT. Fill in their `bounds`.

    `bases` has the windows with REF, each followed by what `keep_length` may add to the one with ALT.
    """
    (places, stops, starts, ends), (letters, alt_offsets), count = sites, alts, len(rna)
    bounds[0] = 0
    for row in range(count):
        bounds[row + 1] = _append(out, bounds[row], bases[offsets[row] :][: ends[row] - starts[row]])
    for row in range(count):
        extended, size = bases[offsets[row] : offsets[row + 1]], ends[row] - starts[row]
        place, stop, first = places[row] - starts[row], stops[row] - starts[row], bounds[count + row]
        alt_start = _append(out, first, extended[:place])
        alt_end = _append(out, alt_start, letters[alt_offsets[row] : alt_offsets[row + 1]])
        rna[row] = _respell(out[alt_start:alt_end], extended[:size], place, stop, t_and_u)
        end = _append(out, alt_end, extended[stop:])
        bounds[count + row + 1] = min(end, first + size) if keep_length else end


def read_windows(
    sites: Sites, contigs: Contigs, keep_length: bool, protein: bool, t_and_u: bool
) -> tuple[Rows, np.ndarray]:
    """Return the windows with REF followed by those with ALT, and whether each variant's are RNA.

    RNA is looked for only with `t_and_u`, which says that the vocabulary tells it from DNA.
    """
    ends, count = sites.ends, len(sites.ends)
    if keep_length:  # A deletion is made up for with the bases that follow the window.
        ends = ends + np.maximum(_sizes(sites.refs) - _sizes(sites.alts), 0)
        ends = np.minimum(ends, contigs.lengths[sites.contigs]) if protein else ends
    bases, offsets = contigs.read(sites.contigs, sites.starts, ends)
    letters = CPU.empty(2 * len(bases) + len(sites.alts[0]), np.uint8)
    bounds, rna = np.empty(2 * count + 1, np.int64), np.empty(count, bool)
    positions = sites.places, sites.stops, sites.starts, sites.ends
    _write_windows(bases, offsets, positions, sites.alts, bool(keep_length), t_and_u, letters, bounds, rna)
    return from_ranges(letters, bounds[:-1], bounds[1:]), rna
