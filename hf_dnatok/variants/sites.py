"""Variants in a genome: their columns, their windows, the checks that they must pass, and their bases."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hf_dnatok.files import coordinates
from hf_dnatok.files.batch import flat_bytes
from hf_dnatok.genome.contigs import Contigs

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
_SHOWN = 30  # bases of an allele in an error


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

    def without(self, flags: np.ndarray) -> "Sites":
        kept = ~flags
        return Sites._make(
            field[kept] if isinstance(field, np.ndarray) else field.filter(kept) for field in self
        )


def read_sites(table: pa.Table, contigs: Contigs, window: int | None, position: int) -> Sites:
    """Place each variant at `position` in a `window`, or else between the columns `start` and `end`."""
    found = coordinates.require_columns(table.column_names, _COLUMNS, REQUIRED_COLUMNS, "variants")
    place = coordinates.numbered("variants", range(len(table)), "row")
    names, refs, alts = (
        coordinates.without_nulls(coordinates.as_text(table[found[role]])) for role in ("chrom", "ref", "alt")
    )
    places = coordinates.whole_numbers(table[found["pos"]], "pos", place) - 1
    if window is not None:
        starts, ends = places - position, places + (window - position)
    elif "start" in found and "end" in found:
        starts, ends = (
            coordinates.whole_numbers(table[found[role]], role, place) for role in ("start", "end")
        )
    else:
        raise ValueError("give window=, or variants with the columns start and end")
    return Sites(
        names,
        refs,
        alts,
        contigs.find_all(names),
        places,
        places + np.diff(flat_bytes(refs)[1]),
        starts,
        ends,
    )


def _shown(allele: str) -> str:
    return repr(allele) if len(allele) <= _SHOWN else f"{allele[:_SHOWN]!r}... ({len(allele)} bases)"


def _differs(sites: Sites, contigs: Contigs) -> np.ndarray:
    """Return whether each REF differs from the genome."""
    bases, offsets = contigs.read(sites.contigs, sites.places, sites.stops)
    outside = (sites.places < 0) | (sites.stops > contigs.lengths[sites.contigs])
    return outside | rows_with(_BASE.take(bases) != _BASE.take(flat_bytes(sites.refs)[0]), offsets)


def _difference(sites: Sites, contigs: Contigs, row: int) -> str:
    """Return the message for a REF that differs from the genome."""
    contig, place, stop = sites.contigs[[row]], sites.places[[row]], sites.stops[[row]]
    length, found = contigs.lengths[contig[0]], contigs.sequences(contig, place, stop)[0].as_py().upper()
    inside = 0 <= place[0] < stop[0] <= length
    there = f"the genome has {_shown(found)}" if inside else f"the contig has {length} bases"
    return (
        f"REF is {_shown(sites.refs[row].as_py())}, but {there}. The variants may be for another build "
        "of the genome, or have 0-based positions, where pos counts from 1"
    )


class _SiteCheck(NamedTuple):
    """`fails` flags the rows that are invalid for this `cause`, and `reason` words the error for one."""

    cause: str
    fails: Callable[[Sites, Contigs], np.ndarray]
    reason: Callable[[Sites, Contigs, int], str]


# Each check sees only the rows that passed those before it.
_CHECKS = (
    _SiteCheck(
        "unknown_contig",
        lambda sites, _: sites.contigs < 0,
        lambda sites, contigs, row: contigs.not_found(sites.names[row].as_py()),
    ),
    _SiteCheck(
        "not_sequence",
        lambda sites, _: not_plain(sites.refs) | not_plain(sites.alts),
        lambda sites, _, row: (
            f"REF {_shown(sites.refs[row].as_py())} and ALT {_shown(sites.alts[row].as_py())} must each be "
            "one or more of A, C, G, T, U and N"
        ),
    ),
    _SiteCheck("ref_differs", _differs, _difference),
    _SiteCheck(
        "ref_outside_window",
        lambda sites, _: (sites.places < sites.starts) | (sites.stops > sites.ends),
        lambda sites, _, row: (
            f"REF covers {sites.places[row]}-{sites.stops[row]}, which does not fit the window "
            f"{sites.starts[row]}-{sites.ends[row]} (from 0, half-open)"
        ),
    ),
)


def valid_sites(sites: Sites, contigs: Contigs, skip: bool) -> tuple[Sites, np.ndarray, dict[str, int]]:
    """Return the sites that pass every check, their rows, and with `skip` how many failed for each cause."""
    rows, skipped = np.arange(len(sites.places)), {}
    for check in _CHECKS:
        if not (failed := check.fails(sites, contigs)).any():
            continue
        if not skip:
            row = int(failed.argmax())
            raise ValueError(
                f"variants, row {row} ({sites.names[row].as_py()}:{sites.places[row] + 1}): "
                f"{check.reason(sites, contigs, row)}. This holds for {failed.sum()} of {len(failed)} rows; "
                "skip_invalid=True drops them"
            )
        sites, rows, skipped[check.cause] = sites.without(failed), rows[~failed], int(failed.sum())
    return sites, rows, skipped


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
