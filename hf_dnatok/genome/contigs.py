"""The contigs of one or more files, numbered in order: finding them by name, and reading their bases."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hf_dnatok.engines.cpu import CPU
from hf_dnatok.files.batch import offsets_of, strings
from hf_dnatok.files.coordinates import as_text
from hf_dnatok.files.formats import format_suffix
from hf_dnatok.files.source import FormatError, open_bytes
from hf_dnatok.files.twobit import TwoBit
from hf_dnatok.genome.faidx import IndexedFasta, open_fasta
from hf_dnatok.genome.identity import GenomeFile

ContigFile = IndexedFasta | TwoBit
Aliases = Mapping[str, Sequence[str]]  # from a name to all names of that sequence, itself included
AliasSource = Mapping[Any, Any] | str | os.PathLike[str] | None
MISSING, AMBIGUOUS = -1, -2
_HG19_CHRM_LENGTH = 16_571  # hg19's chrM is not the sequence that other builds call MT.
# What a file of aliases holds besides names: NCBI's mark for none, and UCSC's word on where a name is from.
_NO_ALIAS = re.compile(r"na|(,?(assembly|ensembl|genbank|refseq|ncbi|ucsc|custom))*")


def open_in_place(file: GenomeFile) -> ContigFile | None:
    """Open `file` for random access, or return None if it must be unpacked first."""
    if format_suffix(file.path) != ".2bit":
        return open_fasta(file)
    twobit = TwoBit(file.path)
    file.intact()  # So that was the same version.
    twobit.file = file  # `TwoBit.copy` calls its `intact` before each read.
    return twobit


def bare_name(name: str) -> str:
    """Return a key that all spellings of a contig's name share: upper case, no `CHR`, and `MT` for `M`."""
    bare = name.upper().removeprefix("CHR")
    return "MT" if bare == "M" else bare


def _alias_rows(path: Path) -> Iterator[list[str]]:
    """Yield the names on each line of UCSC's chromAlias, NCBI's assembly report, or any list like them."""
    with open_bytes(path) as stream:
        lines = stream.read().decode("utf-8-sig", errors="replace").splitlines()
    seen: set[str] = set()
    for number, line in enumerate(lines, 1):
        cells = [cell.strip(' "') for cell in re.split("\t" if "\t" in line else "[,; ]", line)]
        if not any(cells) or cells[0].startswith("#"):
            continue
        if len(cells) < 2:
            raise FormatError(f"{path}, line {number}: expected the names of one contig, separated by tabs")
        if len(cells) > 6 and cells[5] in ("=", "<>"):  # NCBI says if GenBank's sequence is RefSeq's.
            cells = [cells[0], cells[6], *cells[9:10], *[cells[4]] * (cells[5] == "=" or cells[6] == "na")]
        names = list(dict.fromkeys(cell for cell in cells if not _NO_ALIAS.fullmatch(cell)))
        # Pairs may share a name. In a wider table that would be another kind of column, and join contigs.
        for name in seen.intersection(names) if len(names) > 2 else ():
            raise FormatError(
                f"{path}, line {number}: {name!r} is on an earlier line too, so names no contig"
            )
        seen.update(names)
        yield names


def read_aliases(source: AliasSource) -> Aliases:
    """Read a file of aliases, or a dict in which each key and its value name one contig."""
    rows: Iterable[list[str]] = ()
    if isinstance(source, Mapping):
        rows = ([str(alias), str(name)] for alias, name in source.items())
    elif source is not None:
        rows = _alias_rows(Path(source).expanduser())
    aliases: dict[str, Sequence[str]] = {}
    for names in rows:
        joined = sorted({alias for name in names for alias in aliases.get(name, [name])})
        aliases |= dict.fromkeys(joined, joined)
    return aliases


def _numbered(pairs: Iterable[tuple[int, str]]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, name in pairs:
        if numbers.setdefault(name, number) != number:
            numbers[name] = AMBIGUOUS
    return numbers


class Contigs:
    """The contigs of `files`. Regions are given as three arrays: contig numbers, starts and ends.

    `aliases`, if given, has an entry for each file.
    """

    def __init__(self, files: Sequence[ContigFile], aliases: Sequence[Aliases] = ()) -> None:
        self.files = files
        self.names = [name for file in files for name in file.names]
        self.lengths = np.concatenate([file.lengths for file in files])
        self.first_of_file = offsets_of([len(file.names) for file in files])
        others = [
            (number, alias)
            for file, known, first in zip(files, aliases, self.first_of_file.tolist(), strict=False)
            for number, name in enumerate(file.names if known else (), first)
            for alias in known.get(name, ())
        ]
        self._by_name = _numbered(others) | _numbered(enumerate(self.names))
        self.by_bare_name = _numbered((number, bare_name(alias)) for number, alias in others)
        self.by_bare_name |= _numbered(enumerate(map(bare_name, self.names)))

    def find(self, name: str) -> int:
        """Return the number of the contig called `name` or a spelling of it, or `MISSING` or `AMBIGUOUS`."""
        if (number := self._by_name.get(name)) is not None:
            return number
        number = self.by_bare_name.get(bare_name(name), MISSING)
        if number >= 0 and name[-2:].upper() == "MT" and self.lengths[number] == _HG19_CHRM_LENGTH:
            return MISSING
        return number

    def find_all(self, names: Any) -> NDArray:
        """Apply `find` to a list, array or column of names."""
        encoded = pc.call_function("dictionary_encode", [as_text(names)])
        numbers = np.array([self.find(name) for name in encoded.dictionary.to_pylist()], np.int64)
        return numbers.take(encoded.indices.to_numpy())

    def not_found(self, name: str, examples: Sequence[str] = ()) -> str:
        """Return the error message for a name that `find` could not resolve."""
        if self.find(name) == AMBIGUOUS:
            return f"{name!r} is ambiguous, as several contigs go by that name"
        return (
            f"no contig is called {name!r}; the first are {list(examples or self.names)[:3]}. "
            "Other names for them can be given with aliases= (--aliases)"
        )

    def file_of(self, contigs: Any) -> Any:
        """Return the index in `files` of each contig."""
        return self.first_of_file.searchsorted(contigs, "right") - 1

    def _copy(self, contigs: NDArray, starts: NDArray, ends: NDArray, out: NDArray, places: NDArray) -> None:
        """Copy each region, which must lie within its contig, to `out[place:]`."""
        if len(self.files) == 1:
            return self.files[0].copy(contigs, starts, ends, out, places)
        files = self.file_of(contigs)
        order = np.argsort(files, kind="stable")
        used, firsts = np.unique(files[order], return_index=True)
        for file, rows in zip(used, np.split(order, firsts[1:]), strict=False):
            own = contigs[rows] - self.first_of_file[file]
            self.files[file].copy(own, starts[rows], ends[rows], out, places[rows])

    def read(self, contigs: NDArray, starts: NDArray, ends: NDArray) -> tuple[NDArray, NDArray]:
        """Return the regions' bases, joined, and their offsets. Positions outside a contig give N."""
        offsets = np.zeros(len(starts) + 1, np.int64)
        (ends - starts).cumsum(out=offsets[1:])
        if np.count_nonzero(offsets < 0):  # The sum has overflowed.
            raise MemoryError("the regions are too long to hold")
        out = CPU.empty(int(offsets[-1]), np.uint8)
        places, lengths = offsets[:-1], self.lengths.take(contigs)
        if np.count_nonzero((starts < 0) | (ends > lengths)):
            out.fill(ord("N"))
            places = places + (-starts).clip(0, ends - starts)
            starts, ends = starts.clip(0, lengths), ends.clip(0, lengths)
        self._copy(contigs, starts, ends, out, places)
        return out, offsets

    def read_one(self, contig: int, start: int, end: int) -> str:
        """Return one region that lies within its contig. This takes half the time of `read`."""
        file = self.file_of(contig) if len(self.files) > 1 else 0
        region = np.array([contig - self.first_of_file.item(file), start, end, 0])
        out = np.empty(end - start, np.uint8)
        self.files[file].copy(region[:1], region[1:2], region[2:3], out, region[3:])
        return str(out, "ascii")  # type: ignore[call-overload]

    def sequences(self, contigs: NDArray, starts: NDArray, ends: NDArray) -> pa.LargeStringArray:
        """Return the result of `read` as an Arrow array."""
        return strings(*self.read(contigs, starts, ends))
