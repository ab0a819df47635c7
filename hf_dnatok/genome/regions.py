"""From the ways to say `regions` to ranges of contigs."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_dnatok.files import coordinates
from hf_dnatok.files.intervals import Intervals, from_table, read_intervals
from hf_dnatok.files.source import FormatError
from hf_dnatok.genome.contigs import AMBIGUOUS, MISSING, Contigs


class Regions(NamedTuple):
    contigs: np.ndarray
    starts: np.ndarray
    ends: np.ndarray


def locate(
    intervals: Intervals, contigs: Contigs, skip_missing: bool = False, examples: Any = (), advice: str = ""
) -> np.ndarray:
    """The contig of each interval, which must lie within it. With `skip_missing`, it may be `MISSING`."""
    numbers = contigs.find_all(intervals.names)
    if (unknown := numbers == AMBIGUOUS if skip_missing else numbers < 0).any():
        row = int(unknown.argmax())
        reason = contigs.not_found(intervals.names[row].as_py(), examples)
        raise FormatError(f"{intervals.place(row)}: {reason}{advice}")
    known = np.flatnonzero(numbers != MISSING)
    if len(outside := known[intervals.ends[known] > contigs.lengths[numbers[known]]]):
        length, name = contigs.lengths[numbers[outside[0]]], contigs.names[numbers[outside[0]]]
        raise FormatError(
            f"{intervals.place(outside[0])}: the interval ends past the {length} bases of {name!r}"
        )
    return numbers


def _is_name(value: Any) -> bool:
    return isinstance(value, int | np.integer) or (
        isinstance(value, str) and not os.path.exists(os.path.expanduser(value))
    )


def _whole(contigs: Contigs, numbers: Any) -> Regions:
    numbers = np.asarray(numbers, np.int64)
    return Regions(numbers, np.zeros_like(numbers), contigs.lengths[numbers])


def _named(contigs: Contigs, names: list[Any]) -> Regions:
    """The contigs of these names, in each genome that has them."""
    names = list(dict.fromkeys(map(str, names)))
    found = np.array([Contigs([store]).find_all(names) for store in contigs.stores])
    if (unknown := (found < 0).all(0) | (found == AMBIGUOUS).any(0)).any():
        name = names[unknown.argmax()]
        raise ValueError(
            f"regions: {contigs.not_found(name)}" + (". Nor is it a file" if len(names) == 1 else "")
        )
    return _whole(contigs, (found + contigs.firsts[:-1, None])[found >= 0])


def _each(contigs: Contigs, entries: list[Any]) -> Regions:
    if len(entries) != len(contigs.stores):
        raise ValueError(
            f"regions must be contig names, or have an entry for each of the {len(contigs.stores)} genomes"
        )
    parts = [resolve(Contigs([store]), entry) for store, entry in zip(contigs.stores, entries, strict=True)]
    parts = [
        part._replace(contigs=part.contigs + first)
        for part, first in zip(parts, contigs.firsts, strict=False)
    ]
    return Regions(*map(np.concatenate, zip(*parts, strict=True)))


def resolve(contigs: Contigs, regions: Any) -> Regions:
    """`regions` is None, a file or table of intervals, names, or a list of these, one for each genome."""
    if regions is None:
        return _whole(contigs, np.arange(len(contigs.names)))
    if _is_name(regions):
        return _named(contigs, [regions])
    if isinstance(regions, str | os.PathLike):
        intervals = read_intervals(Path(regions).expanduser())
    elif isinstance(regions, dict) or hasattr(regions, "columns") or hasattr(regions, "column_names"):
        table = coordinates.as_table(regions)
        intervals = from_table(table, coordinates.numbered("regions", range(len(table)), "row"), "regions")
    else:
        # A set's order differs between processes, and the windows must not.
        entries = sorted(regions, key=str) if isinstance(regions, set | frozenset) else list(regions)
        return _named(contigs, entries) if all(map(_is_name, entries)) else _each(contigs, entries)
    advice = ". With several genomes, regions can be a list with an entry for each" * (
        len(contigs.stores) > 1
    )
    return Regions(locate(intervals, contigs, advice=advice), intervals.starts, intervals.ends)
