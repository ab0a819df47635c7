"""Variants in a genome: their columns, their windows, the checks that they must pass, and their bases."""

from reprlib import repr as shortened
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import flat_bytes
from hf_dnatok.genome.contigs import Contigs
from hf_dnatok.genome.windows import whole_number

VARIANT_COLUMNS = {
    "chrom": coordinates.CONTIG,
    # Not "start", which counts from 0 as often as from 1.
    "pos": ("pos", "positionvcf", "position", "bp", "basepairlocation", "startposition"),
    "id": ("id", "variantid", "rsid", "snp", "snpid"),
    "ref": ("ref", "referenceallelevcf", "refallele", "referenceallele", "reference"),
    "alt": (
        *("alt", "alternateallelevcf", "altallele", "alternateallele", "alternativeallele"),
        *("alternate", "alternative", "tumorseqallele2"),
    ),
}
REQUIRED_COLUMNS = ("chrom", "pos", "ref", "alt")

_NOT_BASE = np.ones(256, bool)
_NOT_BASE[list(b"ACGTUNacgtun")] = False


def rows_with(flags: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return whether each row has a flagged byte."""
    found = np.zeros(len(offsets) - 1, bool)
    found[offsets.searchsorted(np.flatnonzero(flags), "right") - 1] = True
    return found


def not_plain(alleles: pa.LargeStringArray) -> np.ndarray:
    """Return whether each allele is anything but one or more bases. There must be no null."""
    data, offsets = flat_bytes(alleles)
    return rows_with(_NOT_BASE.take(data), offsets) | (offsets[1:] == offsets[:-1])


_COLUMNS = {**VARIANT_COLUMNS, "start": ("start",), "end": ("end",)}
# Upper-cases a letter and turns U into T, to compare REF with the genome.
_BASE = np.frombuffer(bytes(range(256)).upper().replace(b"U", b"T"), np.uint8)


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


def read_sites(table: pa.Table, contigs: Contigs, window: int | None, position: int | None) -> Sites:
    """Place each variant at `position` in a `window`, or else between the columns `start` and `end`."""
    found = coordinates.require_columns(table.column_names, _COLUMNS, REQUIRED_COLUMNS, "variants")
    place = coordinates.numbered("variants", range(len(table)), "row")
    names, refs, alts = (coordinates.as_text(table[found[role]]) for role in ("chrom", "ref", "alt"))
    places = coordinates.whole_numbers(table[found["pos"]], "pos", place) - 1
    if window is not None:
        window = whole_number("window", window, 1, 2**40)
        position = window // 2 if position is None else whole_number("position", position, 0, window - 1)
        starts, ends = places - position, places + (window - position)
    elif position is not None:
        raise ValueError("position is an index into the window, so it needs window=")
    elif "start" in found and "end" in found:
        starts, ends = (coordinates.whole_numbers(table[found[r]], r, place) for r in ("start", "end"))
    else:
        raise ValueError("give window=, or variants with the columns start and end")
    stops = places + np.diff(flat_bytes(refs)[1])
    return Sites(names, refs, alts, contigs.find_all(names), places, stops, starts, ends)


def _reason(sites: Sites, contigs: Contigs, row: int, cause: str) -> str:
    """Return the message for a row that is invalid for `cause`."""
    name, ref, alt = (cells[row].as_py() for cells in sites[:3])
    contig, place, stop, start, end = (numbers[row] for numbers in sites[3:])
    if cause == "unknown_contig":
        return contigs.not_found(name)
    if cause == "not_sequence":
        return f"REF {shortened(ref)} and ALT {shortened(alt)} must each be one or more of ACGTUN"
    if cause == "ref_outside_window":
        return f"REF covers {place}-{stop}, which does not fit the window {start}-{end} (from 0, half-open)"
    there = f"the contig has {contigs.lengths[contig]} bases"
    if place >= 0 and stop <= contigs.lengths[contig]:
        there = f"the genome has {shortened(contigs.read_one(contig, place, stop).upper())}"
    return (
        f"REF is {shortened(ref)}, but {there}. The variants may be for another build of the genome, or have "
        "0-based positions, where pos counts from 1"
    )


def valid_sites(sites: Sites, contigs: Contigs, skip: bool) -> tuple[Sites, np.ndarray, dict[str, int]]:
    """Return the valid sites, a flag for each site that is one, and with `skip` the others by cause."""
    bases, offsets = contigs.read(known := sites.contigs.clip(0), sites.places, sites.stops)
    differs = rows_with(_BASE.take(bases) != _BASE.take(flat_bytes(sites.refs)[0]), offsets)
    faults = {  # A row counts under its first.
        "unknown_contig": sites.contigs < 0,
        "not_sequence": not_plain(sites.refs) | not_plain(sites.alts),
        "ref_differs": differs | (sites.places < 0) | (sites.stops > contigs.lengths[known]),
        "ref_outside_window": (sites.places < sites.starts) | (sites.stops > sites.ends),
    }
    kept, skipped = np.ones(len(known), bool), {}
    for cause, flags in faults.items():
        if len(rows := np.flatnonzero(flags & kept)):
            if not skip:
                raise ValueError(
                    f"variants, row {rows[0]} ({sites.names[rows[0]]}:{sites.places[rows[0]] + 1}): "
                    f"{_reason(sites, contigs, rows[0], cause)}. This holds for {len(rows)} of {len(kept)} "
                    "rows; skip_invalid=True drops them"
                )
            kept[rows], skipped[cause] = False, len(rows)
    valid = Sites._make(column.take(np.flatnonzero(kept)) for column in sites) if skipped else sites
    return valid, kept, skipped


def alternate_windows(
    sites: Sites, contigs: Contigs, keep_length: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bytes of the windows with ALT in place of REF, and where each starts and stops in them."""
    alleles, allele_offsets = flat_bytes(sites.alts)
    sizes = np.diff(allele_offsets)
    ends = sites.ends + (sites.stops - sites.places - sizes).clip(0) * keep_length
    # The left flank is read with room for ALT after it.
    firsts = np.column_stack([sites.starts, sites.stops])
    lasts = np.column_stack([sites.places + sizes, ends])
    bases, offsets = contigs.read(sites.contigs.repeat(2), firsts.ravel(), lasts.ravel())
    bases[np.repeat(offsets[1::2] - allele_offsets[1:], sizes) + np.arange(len(alleles))] = alleles
    starts = offsets[:-1:2].copy()
    return bases, starts, starts + sites.ends - sites.starts if keep_length else offsets[2::2].copy()
