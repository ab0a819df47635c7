"""The contigs of one or more files, numbered in order: finding them by name, and reading their bases."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hf_dnatok.files.batch import offsets_of, strings
from hf_dnatok.files.coordinates import as_text
from hf_dnatok.files.formats import format_suffix
from hf_dnatok.files.twobit import TwoBit
from hf_dnatok.genome.faidx import IndexedFasta, open_fasta
from hf_dnatok.genome.identity import GenomeFile

ContigFile = IndexedFasta | TwoBit
MISSING, AMBIGUOUS = -1, -2
_HG19_CHRM_LENGTH = 16_571  # hg19's chrM is not the sequence that other builds call MT.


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


def _numbered(names: Iterable[str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, name in enumerate(names):
        numbers[name] = AMBIGUOUS if name in numbers else number
    return numbers


class Contigs:
    """The contigs of `files`. Regions are given as three arrays: contig numbers, starts and ends."""

    def __init__(self, files: Sequence[ContigFile]) -> None:
        self.files = files
        self.names = [name for file in files for name in file.names]
        self.lengths = np.concatenate([file.lengths for file in files])
        self.first_of_file = offsets_of([len(file.names) for file in files])
        self._by_name, self._by_bare_name = _numbered(self.names), _numbered(map(bare_name, self.names))

    def find(self, name: str) -> int:
        """Return the number of the contig called `name` or a spelling of it, or `MISSING` or `AMBIGUOUS`."""
        if (number := self._by_name.get(name)) is not None:
            return number
        number = self._by_bare_name.get(bare_name(name), MISSING)
        if number >= 0 and name[-2:].upper() == "MT" and self.lengths[number] == _HG19_CHRM_LENGTH:
            return MISSING
        return number

    def find_all(self, names: Any) -> NDArray:
        """Apply `find` to a list, array or column of names."""
        encoded = as_text(names).dictionary_encode()
        numbers = np.array([self.find(name) for name in encoded.dictionary.to_pylist()], np.int64)
        return numbers.take(encoded.indices.to_numpy())

    def not_found(self, name: str, examples: Sequence[str] = ()) -> str:
        """Return the error message for a name that `find` could not resolve."""
        if self.find(name) == AMBIGUOUS:
            return f"{name!r} is ambiguous, as several contigs go by that name"
        return f"no contig is called {name!r}; the first are {list(examples or self.names)[:3]}"

    def file_of(self, contigs: NDArray) -> NDArray:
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
        if offsets.min() < 0:  # The sum has overflowed.
            raise MemoryError("the regions are too long to hold")
        # Arrow's pool reuses memory, where NumPy would pay for page faults on each call.
        out = np.frombuffer(pa.allocate_buffer(offsets[-1]), np.uint8)
        places, lengths = offsets[:-1], self.lengths.take(contigs)
        if ((starts < 0) | (ends > lengths)).any():
            out.fill(ord("N"))
            places = places + (-starts).clip(0, ends - starts)
            starts, ends = starts.clip(0, lengths), ends.clip(0, lengths)
        self._copy(contigs, starts, ends, out, places)
        return out, offsets

    def read_one(self, contig: int, start: int, end: int) -> str:
        """Return one region that lies within its contig. This is five times as fast as `read`."""
        contigs, starts, ends, places = np.array([[contig], [start], [end], [0]])
        self._copy(contigs, starts, ends, out := np.empty(end - start, np.uint8), places)
        return str(out.data, "ascii")

    def sequences(self, contigs: NDArray, starts: NDArray, ends: NDArray) -> pa.LargeStringArray:
        """Return the result of `read` as an Arrow array."""
        return strings(*self.read(contigs, starts, ends))
