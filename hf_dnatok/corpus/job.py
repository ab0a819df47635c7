"""What a run is asked to do, and what it reports."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Literal


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A run's settings. Each is the option of `hf-dnatok encode` that has its name.

    Example:
        >>> from hf_dnatok.corpus import Options
        >>> Options(max_length=512, overlap=64, both_strands=True).format
        'parquet'
    """

    format: Literal["parquet", "megatron"] = "parquet"
    column: str | int | None = None
    window: int | None = None
    max_length: int | None = None
    overlap: int = 0
    both_strands: bool = False
    max_n: float | None = None
    special_tokens: bool = True
    keep_case: bool = False
    kmers: Literal["overlapping", "adjacent"] | None = None
    shard_size: int = 128_000_000
    soft_mask: bool = False
    append_eod: bool = True
    allow_unknown: bool = False
    skip_missing: bool = False
    molecule: Literal["dna", "rna", "protein", "text"] | None = None
    dtype: Literal["uint8", "uint16", "int32"] | None = None
    one_based: bool | None = None

    def __post_init__(self) -> None:
        if self.window is not None and self.max_length is not None:
            raise ValueError("give --window (in bases) or --max-length (in tokens), not both")
        sizes = {"--window": self.window, "--max-length": self.max_length, "--shard-size": self.shard_size}
        for option, size in sizes.items():
            if size is not None and not 1 <= size < 2**48:
                raise ValueError(f"{option} must be a positive size, not {size}")
        if not 0 <= self.overlap < (self.window or self.max_length or 1):
            raise ValueError(
                "--overlap needs a --window or --max-length larger than it, and cannot be negative"
            )
        if self.max_n is not None and not 0 <= self.max_n <= 1:
            raise ValueError(f"--max-n is a share from 0 to 1, such as 0.1, not {self.max_n:g}")
        if self.soft_mask and self.format != "parquet":
            raise ValueError("--soft-mask needs --format parquet, as Megatron's files hold only ids")
        if self.dtype and (self.format != "megatron" or self.dtype not in ("uint8", "uint16", "int32")):
            raise ValueError("--dtype is uint8, uint16 or int32, and goes with --format megatron")

    @property
    def repeats(self) -> int:
        """In about how many rows a token appears. Less text is tokenized at a time to make up for it."""
        return self.max_length // (self.max_length - self.overlap) if self.max_length else 1


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that the output depends on.

    Args:
        model: A tokenizer folder, or a name on the Hub.
        inputs: Sequence files, folders of them, or patterns. A string may be an fsspec URL.
        options: How to cut and write the rows.
        bed: Intervals to encode in place of whole records.
        aliases: A file with other names of the contigs in `bed`, such as UCSC's chromAlias.

    Example:
        >>> from hf_dnatok.corpus import Job
        >>> Job(MODEL, ["genome.fa"]).options.shard_size
        128000000
    """

    model: str
    inputs: Sequence[str | os.PathLike[str]]
    options: Options = dataclasses.field(default_factory=Options)
    bed: str | os.PathLike[str] | None = None
    aliases: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        given = {
            "--skip-missing": self.options.skip_missing,
            "--one-based": self.options.one_based is not None,
        }
        for option, is_given in (given | {"--aliases": self.aliases is not None}).items():
            if is_given and self.bed is None:
                raise ValueError(f"{option} goes with --bed")
        if isinstance(self.inputs, str | os.PathLike) or not self.inputs:
            raise ValueError("inputs must be a list of at least one file, folder, pattern or URL")

    @property
    def side_files(self) -> dict[str, str | os.PathLike[str]]:
        """The files other than the inputs that the output depends on, by the name of their field."""
        return {key: path for key in ("bed", "aliases") if (path := getattr(self, key)) is not None}


@dataclasses.dataclass(frozen=True)
class Counts:
    """Records (or BED intervals) and bases read; rows, tokens and unknown tokens written; rows dropped."""

    records: int = 0
    bases: int = 0
    rows: int = 0
    tokens: int = 0
    unknown: int = 0
    dropped: int = 0
    skipped: int = 0
    """Intervals on contigs that the inputs lack."""
    unknown_bases: int = 0
    """Bases of the input that lie in unknown tokens."""
    stray_bases: int = 0
    """Those of them that are neither N nor unknown because of an N."""
    stray_letters: str = ""
    """The letters among those that are not bases."""
    tasks_left: int = 0
    """Tasks that other ranks have yet to finish. The folder is whole if there is none."""

    def stored(self) -> dict[str, Any]:
        """Return the counts as the manifest has them."""
        return {name: value for name, value in vars(self).items() if name != "tasks_left"}

    def __add__(self, other: "Counts") -> "Counts":
        sums: dict[str, Any] = {name: value + getattr(other, name) for name, value in vars(self).items()}
        sums["stray_letters"] = "".join(sorted(set(sums["stray_letters"])))
        return Counts(**sums)
