"""Comparing the kernels' results with Rust's: on generated probes at first use, and for `validate`."""

import hashlib
import marshal
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import tokenizers

from hf_dnatok.compiler.class_rules import CLOSE_TAG, OPEN_TAG
from hf_dnatok.core import drivers
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, select
from hf_dnatok.core.results import Result
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import MismatchError
from hf_dnatok.kernels.fields import ROW
from hf_dnatok.passes.outputs import ATTENTION, IDS, OUTPUTS, SPECIAL, TYPES
from hf_dnatok.passes.plan import LONGEST, LONGEST_FIRST, Shape
from hf_dnatok.runtime.gate import has_mark, put_marks

_LONG_PROBES = 3

Trial = tuple[tuple[str, ...], Request]
Driver = Callable[[tuple[str, ...], Request], Result | None]  # None where a driver declines


def random_bases(generator: random.Random, size: int) -> str:
    return generator.randbytes(size).translate(b"ACGT" * 64).decode()


def probes(reference: Reference, length: int, seed: int = 0) -> list[str]:
    """Generate awkward texts: short ones of every kind, then three of about `length` characters."""
    generator = random.Random(seed)
    odd = ["N", "N" * 9, "N" * 25, "acgtn", "RYKM", "U", " ", "\n", "\r\n", "\t ", "-", "_"]
    odd += reference.added[:32] + [OPEN_TAG, CLOSE_TAG] * 4 * bool(reference.regions)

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
    short += [mixed(size) for size in (20, 100, 300)]
    if reference.regions:
        short += [OPEN_TAG + text for text in short[-20:]] + [
            f"A gene{OPEN_TAG}{clean[:40]}{CLOSE_TAG} ends."
        ]
    return list(map(reference.cutter.acceptable, [*short, "N" + clean, "C" + "A" * length, mixed(length)]))


def require_same(found: Sequence[int], expected: Sequence[int], where: str, reference: str = "Rust") -> None:
    """Raise, with the first position at which they differ, unless the ids are equal."""
    if found != expected:
        pairs = enumerate(zip(found, expected, strict=False))
        position = next((i for i, (a, b) in pairs if a != b), min(len(found), len(expected)))
        ours, theirs = (list(ids[position : position + 5]) for ids in (found, expected))
        raise MismatchError(
            f"{where}, position {position}: hf_dnatok gives {ours} where {reference} gives {theirs}"
        )


def probe(
    reference: Reference, route: str, run: Driver, request: Request, *, small: bool, long: bool
) -> None:
    """Raise `MismatchError` unless `run` gives what Rust does on probes, in the form of `request`.

    With `long`, some cross the seams of chunks. Rust takes longer over those than loading the kernels does,
    so a hash of the results that it agreed with is cached, and later processes compare that.
    """
    texts = probes(reference, 2 * CPU.geometry.chunk + 500 if long else 400)
    special = request.add_special_tokens
    whole = Request(Shape(), tensors=request.tensors, flat=request.flat, add_special_tokens=special)
    shape = Shape(LONGEST_FIRST, max_length=16, pad_to=LONGEST, pad_id=1)
    cut = replace(whole, shape=shape, keys=(IDS, TYPES, ATTENTION, SPECIAL))
    whole.auto_dna_tags = cut.mark_filling = bool(reference.regions)
    short = tuple(texts[:-_LONG_PROBES])
    plain = tuple(filter(str.isascii, short))
    step = 8 if small else len(plain)  # the driver for small batches declines all if one row is odd
    trials = [(plain[start : start + step], cut) for start in range(0, len(plain), step)]
    trials += [((text,), whole) for text in texts[-_LONG_PROBES:]]  # alone, each is a matrix

    results = [run(*trial) for trial in trials]
    mark = _digest(reference, route, trials, results)
    if has_mark(mark):
        return
    if not small:  # the passes also take the rows that are not ASCII, with tokens from Rust
        trials.append((short, cut))
        results.append(run(short, cut))
    for (rows, trial), result in zip(trials, results, strict=True):
        if result:
            compare(reference, rows, trial, result, range(len(rows)), "probe")
    put_marks(mark)


def _digest(
    reference: Reference, route: str, trials: Sequence[Trial], results: Sequence[Result | None]
) -> str:
    digest = hashlib.sha256(reference.definition.encode())
    digest.update(repr((tokenizers.__version__, reference.preparation, route, trials)).encode())
    for (texts, trial), result in zip(trials, results, strict=True):
        found = [result.row(key, row) for key in trial.keys for row in range(len(texts))] if result else None
        digest.update(marshal.dumps(found, 2))  # a version whose bytes depend on the values alone
    return digest.hexdigest()


def sample(count: int, share: float, owed: float) -> tuple[list[int], float]:
    """Choose evenly spaced rows, `share` of them over all calls. `owed` carries the fraction over."""
    debts = owed + share * np.arange(count + 1)
    return np.flatnonzero(np.diff(debts // 1)).tolist(), debts[-1] % 1


def compare(
    reference: Reference, texts: Texts, request: Request, result: Result, samples: Sequence[int], noun: str
) -> None:
    """Raise `MismatchError` unless the output rows of `samples` are what the reference gives."""
    if not samples:
        return
    count, shape, sources = len(texts) // (1 + request.pair), request.shape, result.plan.windows[:, ROW]
    rows = [*samples, *(count + sample for sample in samples if request.pair)]
    chosen, request = select(texts, request, rows)
    if shape.pad_to == LONGEST and len(samples) < count:
        shape = replace(shape, pad_to=result.plan.widest)
    keys = tuple(key for key in request.keys if OUTPUTS[key].attribute)
    request = replace(request, shape=shape, keys=keys, tensors=None)

    expected = drivers.in_rust(reference, chosen, request, "cpu")
    numbers = np.flatnonzero(np.isin(sources, samples)).tolist()
    owners = [samples[n] for n in expected.plan.windows[:, ROW].tolist()]
    require_same(sources[numbers].tolist(), owners, f"the {noun}s of the output's windows")
    for key in keys:
        for number, owner, right in zip(numbers, owners, expected.data[key], strict=True):
            require_same(result.row(key, number), right, f"{noun} {owner}" + f", {key}" * (key != IDS))
    if request.own_class and not (shape.overflow and request.pair):  # the class gives only the first window
        firsts = np.searchsorted(sources, samples).tolist()
        for owner, number, right in zip(
            samples, firsts, request.own_class(reference.strands.apply(chosen, request), request), strict=True
        ):
            require_same(result.row(IDS, number), right, f"{noun} {owner}", "the model's own class")
