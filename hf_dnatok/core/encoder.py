"""One definition, compiled: rows to tokens on the kernels, with Rust for the rows that they refuse."""

import functools
import warnings
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import MergeProgram, Program, ScanProgram, compile_definition
from hf_dnatok.compiler.template import BARE, Template, read_template
from hf_dnatok.core.probes import probes, require_same
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.strands import Strands
from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.kernels.formats import LOWER, ROW, Array
from hf_dnatok.passes.layout import IDS, lay_out_planes
from hf_dnatok.passes.rows import Rows, from_strings
from hf_dnatok.passes.small import encode_small
from hf_dnatok.passes.tokenize import tokenize
from hf_dnatok.passes.tokens import Tokens, no_tokens, splice
from hf_dnatok.passes.windows import Plan, Shape, plan_windows

REFUSED_ROW = "the row holds a character or an added token that the tables leave to Rust"


@dataclass
class Tally:
    """What a tokenizer has done so far."""

    kernel_rows: int = 0
    rust_rows: Counter[str] = field(default_factory=Counter)  # by reason
    unchecked: float = 0.0  # the share of a row that `validate` is owed
    warned_of_case: bool = False


def as_lists(engine: Engine, tokens: Tokens, rows: Array) -> list[list[int]]:
    """The ids of some rows."""
    plan = plan_windows(tokens.counts[rows], False, 0, Shape())
    plan.windows[:, ROW] = rows
    planes = lay_out_planes(engine, tokens, plan, BARE, Shape(), (), wide=False, allocate=engine.empty)
    ids = engine.download(planes[IDS])
    return [ids[start:stop].tolist() for start, stop in pairwise(plan.bounds)]


class Encoder:
    def __init__(self, definition: str, overlap: int, tally: Tally) -> None:
        self.reference, self.tally = Reference(definition, overlap), tally
        parsed = Definition(definition)
        self._post_processor, self.decoder = parsed.stages["post_processor"], parsed.stages["decoder"]
        self._templates: dict[tuple[bool, bool], Template] = {}
        self._verdicts: dict[Engine, str] = {}
        self.program: Program | None = None
        self._reason = ""
        try:
            self.program = compile_definition(parsed, overlap)
        except Unsupported as error:
            self._reason = str(error)
        # Rust shows an added token as the text that it matched.
        verbatim = all(token.plain and not token.normalized for token in parsed.added)
        self.tokens_follow_ids = bool(self.program) and verbatim

    @functools.cached_property
    def strands(self) -> Strands:
        return Strands(self.reference.added)

    def template(self, pair: bool, add_special_tokens: bool) -> Template:
        key = (pair, add_special_tokens)
        if key not in self._templates:
            self._templates[key] = read_template(
                self._post_processor, pair=pair, add_special_tokens=add_special_tokens
            )
        return self._templates[key]

    def objection(self, engine: Engine, spans: bool = False) -> str:
        """Why the kernels cannot be used on `engine`, or "". At first they are checked against Rust."""
        if spans and isinstance(self.program, MergeProgram):
            return "the merge kernel gives no offsets"
        if engine not in self._verdicts:
            self._verdicts[engine] = self._probe(engine, self.program) if self.program else self._reason
        return self._verdicts[engine]

    def objection_to(self, texts: tuple[str, ...]) -> str:
        """Why it is no use to start the kernels on these texts, or ""."""
        refused = isinstance(self.program, ScanProgram) and not any(
            type(t) is str and t.isascii() for t in texts
        )
        return REFUSED_ROW if refused and type(texts[0]) is str else ""

    def _probe(self, engine: Engine, program: Program) -> str:
        rows = from_strings(probes(self.reference.added, 2 * engine.geometry.chunk + 500))
        with engine.session():
            tokens = tokenize(engine, program, rows)
            try:
                self._compare(engine, tokens, rows, np.arange(len(rows)), "probe", whole=True)
            except MismatchError as error:
                reason = f"the kernels failed their check on {engine.name}: {error}"
                warnings.warn(f"{reason}. Using the Rust tokenizer instead.", RuntimeWarning, stacklevel=2)
                return reason
        return ""

    def _compare(
        self, engine: Engine, tokens: Tokens, rows: Rows, chosen: Array, noun: str, *, whole: bool
    ) -> None:
        chosen = np.setdiff1d(chosen, tokens.refused).astype(np.int64)
        expected, _ = self.reference.encode([rows.string(row) for row in chosen])
        for row, found, right in zip(chosen, as_lists(engine, tokens, chosen), expected, strict=True):
            require_same(found, right if whole else right[: len(found)], f"{noun} {row}")

    def _sample(self, count: int, share: float) -> Array:
        """Evenly spaced rows, so that over all calls exactly that share is taken."""
        owed = self.tally.unchecked + share * np.arange(count + 1)
        self.tally.unchecked = owed[-1] % 1
        return np.flatnonzero(np.diff(owed // 1))

    def _note_case(self, flags: int) -> None:
        if flags & LOWER and not self.tally.warned_of_case:
            self.tally.warned_of_case = True
            warnings.warn(
                "This vocabulary has no lower-case bases, so they become unknown tokens, as with the "
                "model's own tokenizer. For soft-masked sequence, load the tokenizer with uppercase=True.",
                stacklevel=2,
            )

    def tokens(
        self, engine: Engine, rows: Rows, *, spans: bool = False, enough: int = 0, validate: float = 0
    ) -> Tokens:
        """The tokens of every row, or more than `enough` of them. `validate` is the share to check."""
        reason = self.objection(engine, spans)
        if reason or not self.program:
            tokens = no_tokens(engine, len(rows))
        else:
            tokens = tokenize(engine, self.program, rows, spans=spans, enough=enough)
            self._note_case(tokens.flags)
            if validate:
                self._compare(
                    engine, tokens, rows, self._sample(len(rows), validate), "row", whole=not enough
                )
        self.tally.kernel_rows += len(rows) - len(tokens.refused)
        if not tokens.refused:
            return tokens
        self.tally.rust_rows[reason or REFUSED_ROW] += len(tokens.refused)
        ids, found = self.reference.encode([rows.string(row) for row in tokens.refused], spans=spans)
        return splice(engine, tokens, tokens.refused, ids, found)

    def small(
        self, texts: tuple[str, ...], pair: bool, template: Template, shape: Shape, keys: list[str]
    ) -> tuple[Array, Plan] | None:
        """The block and plan of a small batch on the CPU, or None if it must go through `tokens`."""
        if not isinstance(self.program, ScanProgram) or self.objection(CPU):
            return None
        if (found := encode_small(self.program, texts, pair, template, shape, keys)) is None:
            return None
        block, plan, flags = found
        if flags & LOWER:
            self._note_case(flags)
        self.tally.kernel_rows += len(texts)
        return block, plan
