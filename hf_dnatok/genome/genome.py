"""A genome on disk, from which any region can be fetched."""

import collections
import operator
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_dnatok.core.vocabulary import AMINO_ACIDS, DNA, PROTEIN, RNA
from hf_dnatok.files.batch import strings
from hf_dnatok.files.coordinates import FARTHEST, as_text
from hf_dnatok.files.source import FormatError
from hf_dnatok.genome.contigs import AliasSource, Contigs, open_in_place, read_aliases
from hf_dnatok.genome.copies import open_unpacked
from hf_dnatok.genome.identity import GenomeFile
from hf_dnatok.runtime import cache
from hf_dnatok.runtime.threads import lazy

_INTEGERS = (int, np.int32, np.int64)
_LETTERS = {DNA: "ACGT", RNA: "ACGU", PROTEIN: AMINO_ACIDS}


def _positions(values: Any, what: str) -> np.ndarray:
    numbers = np.asarray(values)
    if (numbers.size and numbers.dtype.kind not in "iu") or numbers.ndim > 1:
        raise TypeError(f"{what} must be an integer or a column of them, not {numbers.dtype} {numbers.shape}")
    if numbers.size and not -FARTHEST < numbers.min() <= numbers.max() < FARTHEST:
        raise ValueError(f"{what} must be smaller than {FARTHEST}")
    return numbers


class Genome:
    """Random access to a FASTA or 2bit file. It is memory-mapped, and it pickles as its path.

    Once the file has changed, reading from it or loading a pickle of it is a `ValueError`.

    Args:
        path: The file. One that is compressed or has uneven lines is unpacked once, and the copy is read.
        cache_dir: The folder for that copy. By default it is `genomes` in the package's cache.
        aliases: Other names of the contigs: a dict such as `{"1": "NC_000001.11"}`, in either direction, or
            the path of UCSC's chromAlias file or of NCBI's assembly report.

    Attributes:
        lengths: The number of bases in each contig, in the file's order.
        unpacked_path: The copy that is read in place of `path`, or None.

    Example:
        >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggctt\\n>chr2\\nACGT\\n")
        >>> hf_dnatok.Genome("genome.fa").lengths
        {'chr1': 12, 'chr2': 4}
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        cache_dir: str | os.PathLike[str] | None = None,
        aliases: AliasSource = None,
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        self.cache_dir = None if cache_dir is None else Path(cache_dir).expanduser().absolute()
        if not stat.S_ISREG(self.path.stat().st_mode):
            raise FormatError(f"{self.path}: a genome must be a file, not a folder or a pipe")
        self.aliases = read_aliases(aliases)
        self.file = GenomeFile.open(self.path)
        self.unpacked_path: Path | None = None
        if (opened := open_in_place(self.file)) is None:
            folder = self.cache_dir or cache.folder() / "genomes"
            opened, self.unpacked_path = open_unpacked(self.file, folder)
        self.contigs = Contigs([opened], [self.aliases])
        self.lengths: Mapping[str, int] = dict(zip(opened.names, opened.lengths.tolist(), strict=True))
        if not opened.names:
            raise FormatError(f"{self.path}: there is no contig in it")
        if len(self.lengths) < len(opened.names):
            name, _ = collections.Counter(opened.names).most_common(1)[0]
            raise FormatError(f"{self.path}: several contigs are called {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        # The device is left out: each machine numbers a shared file system differently, and `datasets`
        # finds its cached results by a hash of the pickle.
        self.file.intact()
        aliases = {alias: names[0] for alias, names in sorted(self.aliases.items())}
        arguments = (self.path, self.cache_dir, aliases) if aliases else (self.path, self.cache_dir)
        return type(self), arguments, (self.file.identity[1:], self.file.checksum)

    def __setstate__(self, state: tuple[tuple[int, ...], str]) -> None:
        """Accept the file that was pickled or, as on another machine, one with the same bytes."""
        identity, checksum = state
        if identity == self.file.identity[1:]:
            self.file.checksum = checksum
        elif checksum != self.file.checksum:
            raise FormatError(f"{self.path}: the file has changed since it was pickled; open it again")

    def __repr__(self) -> str:
        return f"Genome({str(self.path)!r})"

    @lazy
    def protein(self) -> bool:
        """Whether the file holds proteins, as the letters at the start of its first contigs show."""
        ends = self.contigs.lengths[:64].clip(max=1024)
        letters, _ = self.contigs.read(np.arange(len(ends)), np.zeros_like(ends), ends)
        # These are no codes for bases, and they make up over a quarter of a typical protein.
        return 20 * sum(map(letters.tobytes().upper().count, b"EFLPQ")) > len(letters)

    def _find(self, names: Any) -> np.ndarray:
        """Return the contig number of a name, or the numbers of a column of names."""
        single = isinstance(names, str | int | np.integer)
        numbers = np.array(self.contigs.find(str(names))) if single else self.contigs.find_all(names)
        if numbers.min(initial=0) < 0:
            name = str(names) if single else as_text(names)[int((numbers < 0).argmax())].as_py()
            raise ValueError(f"{self.path}: {self.contigs.not_found(name)}")
        return numbers

    def fetch(self, names: Any, starts: Any, ends: Any, *, pad: bool = False) -> Any:
        """Return the bases of one region or of many, in the file's case.

        Args:
            names: A contig's name, or a list, array or column of names. `1` also finds `chr1`.
            starts: The first position of each region, from 0. A single value serves all regions.
            ends: The position after the last of each region, or a single value.
            pad: Give `N` for positions outside a contig, which are otherwise a `ValueError`.

        Returns:
            A `str` if all three are single values, and otherwise an Arrow array of strings.

        Example:
            >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACAggctt\\n")
            >>> genome = hf_dnatok.Genome("genome.fa")
            >>> genome.fetch("chr1", 4, 10), genome.fetch("1", [-2, 0], 3, pad=True).to_pylist()
            ('ACAggc', ['NNGAT', 'GAT'])
        """
        if type(names) is str and type(starts) in _INTEGERS and type(ends) in _INTEGERS:
            contig = self.contigs.find(names)
            if contig >= 0 and 0 <= starts <= ends <= self.contigs.lengths[contig]:
                return self.contigs.read_one(contig, int(starts), int(ends))
        fields = (self._find(names), _positions(starts, "starts"), _positions(ends, "ends"))
        if len(sizes := {len(field) for field in fields if field.ndim}) > 1:
            raise ValueError(f"names, starts and ends must be equally many, not {[f.size for f in fields]}")
        contigs, starts, ends = np.empty((3, max(sizes, default=1)), np.int64)
        contigs[:], starts[:], ends[:] = fields
        lengths = self.contigs.lengths.take(contigs)
        wrong = starts > ends if pad else (starts > ends) | (starts < 0) | (ends > lengths)
        for row in wrong.nonzero()[0]:
            region = f"{self.contigs.names[contigs[row]]}:{starts[row]}-{ends[row]}"
            outside = f"is not within the contig's {lengths[row]} bases; pad=True fills with N"
            raise ValueError(f"{region} {'ends before it starts' if starts[row] > ends[row] else outside}")
        bases, offsets = self.contigs.read(contigs, starts, ends)
        return strings(bases, offsets) if sizes else str(bases.data, "ascii")

    def substitutions(
        self, name: str, start: int = 0, end: int | None = None, *, molecule: str | None = None
    ) -> pa.Table:
        """List every substitution of one base or residue in a window, for saturation mutagenesis.

        Args:
            name: The contig or protein.
            start: The window's first position, from 0.
            end: The position after its last, by default the contig's end.
            molecule: "dna", "rna" or "protein". By default the letters of the file decide.

        Returns:
            A table of `chrom`, `pos` (from 1), `ref`, `alt`, `start` and `end`, for `tokenize_variants`.
            Each A, C, G and T (or U, in RNA) gives three rows or, in a protein, each of the 20 amino acids
            gives 19. Other letters give none.

        Example:
            >>> _ = Path("genome.fa").write_text(">chr1\\nGATTACA\\n")
            >>> hf_dnatok.Genome("genome.fa").substitutions("chr1", 0, 1)["alt"].to_pylist()
            ['A', 'C', 'T']
        """
        if molecule not in (None, *_LETTERS):
            raise ValueError(f"molecule must be one of {tuple(_LETTERS)}, not {molecule!r}")
        start = operator.index(start)
        end = operator.index(self.contigs.lengths[self._find(name)] if end is None else end)
        window = self.fetch(name, start, end).upper().encode()
        shown = PROTEIN if self.protein else RNA if b"U" in window and b"T" not in window else DNA
        letters = np.frombuffer(_LETTERS[molecule or shown].encode(), np.uint8)
        bases = np.frombuffer(window, np.uint8)
        places, choices = np.nonzero(np.isin(bases, letters)[:, None] & (bases[:, None] != letters))
        count, offsets = len(places), np.arange(len(places) + 1)
        site = {"chrom": pa.repeat(pa.scalar(str(name), pa.large_string()), count), "pos": start + 1 + places}
        alleles = {"ref": strings(bases[places], offsets), "alt": strings(letters[choices], offsets)}
        return pa.table(site | alleles | {"start": np.full(count, start), "end": np.full(count, end)})
