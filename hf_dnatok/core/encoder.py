"""One definition, and the entry point that every call goes through."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import MergeProgram, Program, ScanProgram
from hf_dnatok.compiler.template import Template, read_template
from hf_dnatok.core import checks, drivers
from hf_dnatok.core.decoding import Decoder
from hf_dnatok.core.hazards import Hazards
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, size_of
from hf_dnatok.core.results import Result
from hf_dnatok.engines.base import DeviceError
from hf_dnatok.engines.devices import device_of, engine_on, resolve_device
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.engines.threads import NO_FORK
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.passes.outputs import BEYOND_RUST, NEED_SPANS, TYPES
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.windows import Shape
from hf_dnatok.startup import Gate

REFUSED_ROW = "the row holds a character or an added token that the tables leave to Rust"
QUICK = "the quick driver"  # a route, as are "cpu" and "cuda:N"
_BYTES_PER_TOKEN = 6  # about what truncation reads


@dataclass
class Tally:
    """What a tokenizer has done so far."""

    kernel_rows: int = 0
    early_rows: int = 0  # which Rust answered before the kernels were ready
    rust_rows: Counter[str] = field(default_factory=Counter)  # by reason
    unchecked: float = 0.0  # the share of a row that `validate` is owed
    hazards: Hazards = field(default_factory=Hazards)


class Encoder:
    def __init__(self, definition: str, overlap: int, tally: Tally) -> None:
        self._parsed = Definition(definition)
        self.reference, self.tally, self.gate = (
            Reference(self._parsed, overlap),
            tally,
            Gate(self._parsed, overlap),
        )
        # Rust shows any other added token as the text that it matched.
        self.added_are_verbatim = all(token.plain and not token.normalized for token in self._parsed.added)
        self.faults: dict[str, str] = {}  # why each route that failed is no longer taken
        self.derived: dict[Any, Any] = {}  # what callers work out from the definition, which lasts as long
        self._passed: set[tuple[str, str | None, bool]] = set()
        self._templates: dict[tuple[bool, bool], Template] = {}
        self._program: Program | str | None = None

    def encode(self, texts: Texts, request: Request) -> Result:
        """Carry out a request, on the first of its routes that can. Rust is the last resort."""
        reference, tally, gate = self.reference, self.tally, self.gate
        device = "cpu" if request.device == "cpu" else self._device(request)
        if gate.open or gate.ready(size_of(texts), len(texts), needed=self._needs_kernels(texts, request)):
            result, reason = self._on_kernels(texts, request, device)
            if result:
                tally.kernel_rows += len(texts) - result.spliced
                if result.spliced:
                    tally.rust_rows[REFUSED_ROW] += result.spliced
            else:
                result = self._without_tables(texts, request, device, reason)
                tally.rust_rows[reason] += len(texts)
        else:
            result = drivers.in_rust(reference, texts, request, device)
            tally.early_rows += len(texts)
        if result.suspect and not request.quiet and tally.hazards.budget > 0:
            tally.hazards.warn(reference, texts, request)
        if request.validate:
            samples, tally.unchecked = checks.sample(
                len(texts) // (1 + request.pair), request.validate, tally.unchecked
            )
            checks.compare(reference, texts, request, result, samples, "row")
        return result

    @property
    def program(self) -> Program:
        """The tables, once the gate has opened. Raises `Unsupported` if there can be none."""
        if self._program is None:
            self.gate.ready(needed=True)
            try:
                self._program = self.gate.program()
            except Unsupported as error:
                self._program = str(error)
        if isinstance(self._program, str):
            raise Unsupported(self._program)
        return self._program

    def template(self, pair: bool, add_special_tokens: bool) -> Template:
        key = (pair, add_special_tokens)
        if key not in self._templates:
            stage = self._parsed.stages["post_processor"]
            self._templates[key] = read_template(stage, pair=pair, add_special_tokens=add_special_tokens)
        return self._templates[key]

    def decoder(self) -> Decoder:
        """Raises `Unsupported` if tokens cannot be decoded one by one."""
        if Decoder not in self.derived:
            self.derived[Decoder] = None
            self.derived[Decoder] = Decoder(self.reference, self._parsed.stages["decoder"])
        if self.derived[Decoder] is None:
            raise Unsupported("decoder: it looks across tokens")
        return self.derived[Decoder]

    def passes_check(self, route: str, request: Request) -> bool:
        """Whether `route` gives what Rust does on the probes, in the form of `request`. If not, warn once."""
        with NO_FORK:
            if route not in self.faults and (route, request.tensors, request.flat) not in self._passed:
                device = route if route.startswith("cuda") else "cpu"
                first = not any(route in passed for passed in self._passed)
                try:
                    for texts, trial in checks.trials(
                        self.reference, request, quick=route == QUICK, long=first
                    ):
                        try:
                            result = self._run(route, self.program, texts, trial, device)
                        except Unsupported:
                            continue
                        if result:
                            checks.compare(self.reference, texts, trial, result, range(len(texts)), "probe")
                except (MismatchError, DeviceError) as error:
                    self._drop(route, error)
                self._passed.add((route, request.tensors, request.flat))
                if {QUICK, "cpu"} <= {passed[0] for passed in self._passed}:
                    self.gate.probed()
        return route not in self.faults

    def working_route(self, device: str) -> str | None:
        """The first of `device` and the CPU on which the kernels pass their check."""
        self.passes_check(QUICK, Request(Shape()))
        routes = {device: "pt", "cpu": "np"}
        return next(
            (r for r, tensors in routes.items() if self.passes_check(r, Request(Shape(), tensors=tensors))),
            None,
        )

    def _drop(self, route: str, error: Exception) -> None:
        verb = "failed their check" if isinstance(error, MismatchError) else "could not run"
        self.faults[route] = f"the kernels {verb} on {route}: {error}"
        instead = "the Rust tokenizer" if route == "cpu" else "the CPU engine"
        warnings.warn(f"{self.faults[route]}. Using {instead} instead.", RuntimeWarning, stacklevel=2)

    def _device(self, request: Request) -> str:
        device = resolve_device(request.device)
        if request.tensors == "pt":
            torch_module(device)
        return device

    def _needs_kernels(self, texts: Texts, request: Request) -> bool:
        on_gpu = isinstance(texts, Rows) and not texts.on_host
        return on_gpu or bool(request.validate) or not drivers.rust_can(self.reference, request)

    def _routes(self, texts: Texts, request: Request, device: str) -> tuple[str, ...]:
        """A GPU if the text is there or is worth sending, the quick driver if it may serve, and the CPU."""
        routes: tuple[str, ...] = ("cpu",)
        if type(texts) is tuple and not request.flat and BEYOND_RUST.isdisjoint(request.keys):
            routes = (QUICK, "cpu") if not request.trim or NEED_SPANS.isdisjoint(request.keys) else routes
        if device == "cpu" or (request.trim and not NEED_SPANS.isdisjoint(request.keys)):
            return routes
        if isinstance(texts, Rows) and not texts.on_host:
            return (device_of(texts.text) or device, *routes)
        enough = request.shape.enough(request.pair) * _BYTES_PER_TOKEN * len(texts)
        size = size_of(texts) if request.gpu_threshold else 0
        return (device, *routes) if min(size, enough or size) >= request.gpu_threshold else routes

    def _on_kernels(self, texts: Texts, request: Request, device: str) -> tuple[Result | None, str]:
        """The result, or else why the kernels cannot give it."""
        try:
            program = self.program
            if request.split_special_tokens:
                raise Unsupported("split_special_tokens")
            if isinstance(program, MergeProgram) and not NEED_SPANS.isdisjoint(request.keys):
                raise Unsupported("the merge kernel gives no offsets")
            for route in self._routes(texts, request, device):
                if route == "cpu" and type(texts) is tuple and _all_refused(program, texts):
                    raise Unsupported(REFUSED_ROW)
                checked = (route, request.tensors, request.flat) in self._passed and route not in self.faults
                if checked or self.passes_check(route, request):
                    try:
                        if result := self._run(route, program, texts, request, device):
                            return result, ""
                    except DeviceError as error:
                        self._drop(route, error)
        except Unsupported as error:
            return None, str(error)
        return None, self.faults["cpu"]

    def _run(
        self, route: str, program: Program | None, texts: Texts, request: Request, device: str
    ) -> Result | None:
        shape = request.shape
        template = self._templates.get((request.pair, request.add_special_tokens)) or self.template(
            request.pair, request.add_special_tokens
        )
        if shape.stride and shape.stride >= shape.max_length - self.template(False, True).added:
            raise Unsupported("the stride is not below the usable length")
        if shape.overflow and template.overflow_types_differ and TYPES in request.keys:
            raise Unsupported("post-processor: overflow windows get other type ids")
        if route == QUICK:
            if type(program) is ScanProgram and type(texts) is tuple:
                return drivers.quickly(self.reference, program, template, texts, request, device)
            return None
        if route == "cpu" and isinstance(texts, Rows):
            texts = texts.to_host()
        with engine_on(route).session(cupy_output=request.tensors == "cupy") as engine:
            return drivers.in_passes(engine, self.reference, program, template, texts, request, device)

    def _without_tables(self, texts: Texts, request: Request, device: str, reason: str) -> Result:
        """Rust alone or, for the keys that it lacks, its tokens through the kernels that lay them out."""
        if drivers.rust_can(self.reference, request):
            return drivers.in_rust(self.reference, texts, request, device)
        try:
            result = self._run("cpu", None, texts, request, device)
        except Unsupported as error:
            raise ValueError(f"{request.keys[-1]} is not available for this call: {error}") from None
        assert result
        return result


def _all_refused(program: Program, texts: tuple[str, ...]) -> bool:
    """Whether starting the kernels would only cost time."""
    ascii_rows = (not isinstance(text, str) or text.isascii() for text in texts)
    return isinstance(program, ScanProgram) and bool(texts) and not any(ascii_rows)
