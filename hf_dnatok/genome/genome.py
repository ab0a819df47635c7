"""A genome on disk, from which any region can be fetched."""

import collections
import operator
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dnatok.files.batch import strings
from hf_dnatok.files.coordinates import FARTHEST, as_text
from hf_dnatok.files.source import FormatError
from hf_dnatok.genome import identity
from hf_dnatok.genome.contigs import Contigs, open_in_place
from hf_dnatok.genome.copies import unpacked
from hf_dnatok.runtime import cache

_INTEGERS = (int, np.int32, np.int64)


def _positions(values: Any, what: str) -> np.ndarray:
    numbers = np.asarray(values)
    if (numbers.size and numbers.dtype.kind not in "iu") or numbers.ndim > 1:
        raise TypeError(
            f"{what} must be an integer or a column of integers, not {numbers.dtype} in {numbers.shape}"
        )
    if numbers.size and not -FARTHEST < numbers.min() <= numbers.max() < FARTHEST:
        raise ValueError(f"{what} must be smaller than {FARTHEST}")
    return numbers


class Genome:
    """A FASTA file, plain or compressed, or a 2bit file.

    It is mapped into memory, so processes share it, and it pickles as its path. A file that is
    compressed or has uneven lines is unpacked once, into `cache_dir`.
    """

    def __init__(self, path: str | os.PathLike[str], cache_dir: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.cache_dir = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
        self._version = identity.version(self.path)
        if not self.path.is_file():
            raise FormatError(f"{self.path}: a genome must be a file, not a folder or a pipe")
        self.unpacked_path: Path | None = None
        """The copy that is read in place of `path`, if there is one."""
        if (store := open_in_place(self.path)) is None:
            store = unpacked(self.path, self.cache_dir or cache.folder() / "genomes")
            self.unpacked_path = store.file.path
        self.contigs = self._contigs = Contigs([store])
        self.lengths: Mapping[str, int] = dict(zip(store.names, store.lengths.tolist(), strict=True))
        """The number of bases in each contig, in the file's order."""
        if not store.names:
            raise FormatError(f"{self.path}: there is no contig in it")
        if len(self.lengths) < len(store.names):
            name, _ = collections.Counter(store.names).most_common(1)[0]
            raise FormatError(f"{self.path}: several contigs are called {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        # With the version in it, `datasets` does not take a result for an older file from its cache.
        return _reopen, (type(self), self.path, self.cache_dir, self._version)

    def __repr__(self) -> str:
        return f"Genome({str(self.path)!r})"

    def _find(self, names: Any) -> np.ndarray:
        if isinstance(names, str | int | np.integer):
            if (number := self._contigs.find(str(names))) < 0:
                raise ValueError(f"{self.path}: {self._contigs.not_found(str(names))}")
            return np.array(number)
        numbers = self._contigs.find_all(names)
        if numbers.min(initial=0) < 0:
            name = as_text(names)[int((numbers < 0).argmax())].as_py()
            raise ValueError(f"{self.path}: {self._contigs.not_found(name or '')}")
        return numbers

    def _check(self, contigs: np.ndarray, starts: np.ndarray, ends: np.ndarray, pad: bool) -> None:
        lengths = self._contigs.lengths.take(contigs)
        wrong = starts > ends if pad else (starts > ends) | (starts < 0) | (ends > lengths)
        if wrong.any():
            row = wrong.argmax()
            region = f"{self._contigs.names[contigs[row]]}:{starts[row]}-{ends[row]}"
            if starts[row] > ends[row]:
                raise ValueError(f"{region} ends before it starts")
            raise ValueError(
                f"{region} is not within the contig's {lengths[row]} bases; pad=True fills with N"
            )

    def fetch(self, names: Any, starts: Any, ends: Any, *, pad: bool = False) -> Any:
        """The bases of 0-based, half-open regions, in the file's case.

        One region gives a `str`. If any argument is a column, the result is an Arrow array, and the
        others may be single values. Past either end of a contig is an error, or `N` with `pad=True`.
        """
        if type(names) is str and type(starts) in _INTEGERS and type(ends) in _INTEGERS:
            contig = self._contigs.find(names)
            if contig >= 0 and 0 <= starts <= ends <= self._contigs.lengths[contig]:
                return self._contigs.read_one(contig, int(starts), int(ends))
        fields = (self._find(names), _positions(starts, "starts"), _positions(ends, "ends"))
        if len(sizes := {len(field) for field in fields if field.ndim}) > 1:
            raise ValueError(
                f"names, starts and ends must be equally many, not {[field.size for field in fields]}"
            )
        contigs, starts, ends = np.empty((3, max(sizes, default=1)), np.int64)
        contigs[:], starts[:], ends[:] = fields
        self._check(contigs, starts, ends, pad)
        bases, offsets = self._contigs.read(contigs, starts, ends)
        return strings(bases, offsets) if sizes else str(bases.data, "ascii")

    def substitutions(self, name: str, start: int, end: int) -> pa.Table:
        """Every SNV in a window, with `start` and `end` columns that hold `tokenize_variants` to that window.

        Each A, C, G, and T or in RNA U, gives three rows, in alphabetical order. Other letters give none.
        """
        start, end = operator.index(start), operator.index(end)
        window = self.fetch(name, start, end).upper().encode()
        letters = np.frombuffer(b"ACGU" if b"U" in window and b"T" not in window else b"ACGT", np.uint8)
        bases = np.frombuffer(window, np.uint8)
        places, choices = np.nonzero(np.isin(bases, letters)[:, None] & (bases[:, None] != letters))
        offsets = np.arange(len(places) + 1)
        return pa.table(
            {
                "chrom": pa.repeat(pa.scalar(str(name), pa.large_string()), len(places)),
                "pos": start + 1 + places,
                "ref": strings(bases[places], offsets),
                "alt": strings(letters[choices], offsets),
                "start": np.full(len(places), start),
                "end": np.full(len(places), end),
            }
        )


def _reopen(kind: type[Genome], path: Path, cache_dir: Path | None, version: str) -> Genome:
    return kind(path, cache_dir)
