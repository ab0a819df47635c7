"""Awkward sequence, generated the same way each time, and how a difference on it is reported."""

import random
from collections.abc import Sequence

from hf_dnatok.errors import MismatchError


def random_bases(generator: random.Random, size: int) -> str:
    return generator.randbytes(size).translate(b"ACGT" * 64).decode()


def probes(added: Sequence[str], length: int, seed: int = 0) -> list[str]:
    """Short texts of every kind, then one clean, one repetitive and one mixed text of about `length`."""
    generator = random.Random(seed)
    odd = ["N", "N" * 9, "N" * 25, "acgtn", "RYKM", "U", " ", "\n", "\r\n", "\t ", "-", "_", *added[:32]]

    def mixed(size: int) -> str:
        pieces = []
        while size > 0:
            repeat = random_bases(generator, generator.randint(1, 6)) * generator.randint(1, 30)
            pieces += [random_bases(generator, generator.randint(0, 60)), generator.choice([repeat, *odd])]
            size -= len(pieces[-1]) + len(pieces[-2])
        return "".join(pieces)

    clean = random_bases(generator, length)
    spaced = [" ".join(clean[i : i + k] for i in range(12)) for k in (3, 4, 5, 6)]
    short = ["", "A", *odd, *spaced, *(f"GATTACA{piece}GGCTTAACC" for piece in [*odd, "é", "ß"])]
    return [*short, *(mixed(size) for size in (20, 100, 300)), "N" + clean, "C" + "A" * length, mixed(length)]


def require_same(found: Sequence[int], expected: Sequence[int], where: str, reference: str = "Rust") -> None:
    """Raise, with the first position at which they differ, unless the ids are equal."""
    if found != expected:
        pairs = enumerate(zip(found, expected, strict=False))
        position = next((i for i, (a, b) in pairs if a != b), min(len(found), len(expected)))
        ours, theirs = (list(ids[position : position + 5]) for ids in (found, expected))
        raise MismatchError(
            f"{where}, position {position}: hf_dnatok gives {ours} where {reference} gives {theirs}"
        )
