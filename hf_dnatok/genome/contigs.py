"""The contigs of one or more files under one numbering: finding them by name, and reading regions."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dnatok.files.batch import offsets_of, strings
from hf_dnatok.files.coordinates import as_text, without_nulls
from hf_dnatok.files.formats import format_suffix
from hf_dnatok.files.twobit import TwoBit
from hf_dnatok.genome.faidx import Lines, open_fasta

Store = Lines | TwoBit
MISSING, AMBIGUOUS = -1, -2
_HG19_CHRM = 16_571  # the length of a chrM that is not the sequence which others call MT


def open_in_place(path: Path) -> Store | None:
    """The contigs of `path`, or None if they must be unpacked first."""
    if not path.is_file():
        return None
    return TwoBit(path) if format_suffix(path) == ".2bit" else open_fasta(path)


def bare_name(name: str) -> str:
    """What the spellings of a contig's name have in common."""
    bare = name[3:] if name[:3].lower() == "chr" else name
    return "MT" if bare == "M" else bare


def _numbered(names: Iterable[str]) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, name in enumerate(names):
        numbers[name] = AMBIGUOUS if name in numbers else number
    return numbers


def allocate(size: int) -> np.ndarray:
    """Bytes from Arrow's pool, which unlike NumPy's does not pay for page faults on each call."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


class Contigs:
    def __init__(self, stores: Sequence[Store]) -> None:
        self.stores = stores
        self.names = [name for store in stores for name in store.names]
        self.lengths = np.concatenate([store.lengths for store in stores])
        self.firsts = offsets_of([len(store.names) for store in stores])
        """The number of each store's first contig."""
        self._by_name, self._by_bare_name = _numbered(self.names), _numbered(map(bare_name, self.names))

    def find(self, name: str) -> int:
        """The contig of this name, or else of another spelling of it; or `MISSING` or `AMBIGUOUS`."""
        if (number := self._by_name.get(name)) is not None:
            return number
        number = self._by_bare_name.get(bare_name(name), MISSING)
        if number >= 0 and name.endswith("MT") and self.lengths[number] == _HG19_CHRM:
            return MISSING
        return number

    def find_all(self, names: Any) -> np.ndarray:
        """`find` for a column of names in any container."""
        encoded = without_nulls(as_text(names)).dictionary_encode()
        numbers = np.array([self.find(name) for name in encoded.dictionary.to_pylist()], np.int64)
        return numbers.take(encoded.indices.to_numpy())

    def not_found(self, name: str, examples: Sequence[str] = ()) -> str:
        """Why `find` gave no number."""
        if self.find(name) == AMBIGUOUS:
            return f"{name!r} is ambiguous, as several contigs go by that name"
        return f"no contig is called {name!r}; the first are {list(examples or self.names)[:3]}"

    def owners(self, contigs: np.ndarray) -> np.ndarray:
        """The store that holds each contig."""
        return self.firsts.searchsorted(contigs, "right") - 1

    def copy(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
    ) -> None:
        """Write each region, which lies within its contig, to `out` at its place."""
        if len(self.stores) == 1:
            return self.stores[0].copy(contigs, starts, ends, out, places)
        owners = self.owners(contigs)
        order = np.argsort(owners, kind="stable")
        used, firsts = np.unique(owners[order], return_index=True)
        for owner, rows in zip(used, np.split(order, firsts[1:]), strict=False):
            own = contigs[rows] - self.firsts[owner]
            self.stores[owner].copy(own, starts[rows], ends[rows], out, places[rows])

    def read(
        self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The regions end to end, and their offsets. What lies outside a contig is N."""
        offsets = np.zeros(len(starts) + 1, np.int64)
        (ends - starts).cumsum(out=offsets[1:])
        if offsets.min() < 0:  # The sum has overflowed.
            raise MemoryError("the regions are too long to hold")
        out, places, lengths = allocate(offsets[-1]), offsets[:-1], self.lengths.take(contigs)
        if ((starts < 0) | (ends > lengths)).any():
            out.fill(ord("N"))
            places = places + (-starts).clip(0, ends - starts)
            starts, ends = starts.clip(0, lengths), ends.clip(0, lengths)
        self.copy(contigs, starts, ends, out, places)
        return out, offsets

    def read_one(self, contig: int, start: int, end: int) -> str:
        """A region that lies within its contig, in a fifth of the time that `read` takes for one."""
        contigs, starts, ends, places = np.array([[contig], [start], [end], [0]])
        self.copy(contigs, starts, ends, out := np.empty(end - start, np.uint8), places)
        return str(out.data, "ascii")

    def sequences(self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.LargeStringArray:
        return strings(*self.read(contigs, starts, ends))
