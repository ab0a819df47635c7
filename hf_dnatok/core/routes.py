"""The routes to the kernels: which of them a request tries, and which have proved themselves.

A route is "cuda:N", QUICK or "cpu". One that fails its check, or cannot run, is not taken again.
"""

import contextlib
import warnings

from hf_dnatok.compiler.definition import Template
from hf_dnatok.compiler.program import MergeProgram, Program, ScanProgram
from hf_dnatok.core import checks, drivers
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, size_of
from hf_dnatok.core.results import Result
from hf_dnatok.engines.base import DeviceError
from hf_dnatok.engines.devices import device_of, engine_on
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.passes.outputs import BEYOND_RUST, NEED_SPANS
from hf_dnatok.passes.plan import Shape
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.small_batch import MAX_ROWS, fits_small
from hf_dnatok.runtime.gate import Gate
from hf_dnatok.runtime.threads import NO_FORK

REFUSED_ROW = "the row holds a character or an added token that the tables leave to Rust"
QUICK = "the quick driver"
_BYTES_PER_TOKEN = 6  # about what truncation reads


class Routes:
    def __init__(self, reference: Reference, gate: Gate) -> None:
        """Fetches the tables. Raises `Unsupported` if there can be none."""
        self._reference, self._gate, self.program = reference, gate, gate.program()
        self._scans = isinstance(self.program, ScanProgram)
        self.faults: dict[str, str] = {}  # why each route that failed is no longer taken
        self._passed: set[tuple[str, str | None, bool]] = set()  # routes, each with a form of output

    def run(self, texts: Texts, request: Request, device: str) -> Result:
        """The result from the first route that can give it, or else `Unsupported`."""
        if request.split_special_tokens:
            raise Unsupported("split_special_tokens")
        if isinstance(self.program, MergeProgram) and not NEED_SPANS.isdisjoint(request.keys):
            raise Unsupported("the merge kernel gives no offsets")
        template = self._reference.template_for(request)
        for route in self._in_order(texts, request, device):
            if route == "cpu" and self._scans and _all_foreign(texts):
                raise Unsupported(REFUSED_ROW)
            if (route, request.tensors, request.flat) not in self._passed:
                if route == QUICK and not _may_be_small(texts, request):  # so it is not compiled for nothing
                    continue
                if not self._check(route, request):
                    continue
            try:
                if result := take(route, self._reference, self.program, template, texts, request, device):
                    return result
            except DeviceError as error:
                self._drop(route, error)
        raise Unsupported(self.faults["cpu"])

    def working(self, device: str) -> str | None:
        """The first of `device` and the CPU on which the kernels pass their check."""
        self._check(QUICK, Request(Shape()))
        forms = {device: "pt", "cpu": "np"}
        return next(
            (route for route in forms if self._check(route, Request(Shape(), tensors=forms[route]))), None
        )

    def _in_order(self, texts: Texts, request: Request, device: str) -> tuple[str, ...]:
        if request.trim and not NEED_SPANS.isdisjoint(request.keys):
            return ("cpu",)  # where the spans can be restored
        quick = self._scans and type(texts) is tuple and BEYOND_RUST.isdisjoint(request.keys)
        on_host = (QUICK, "cpu") if quick else ("cpu",)
        if device == "cpu":
            return on_host
        if isinstance(texts, Rows) and not texts.on_host:
            return (device_of(texts.text) or device, *on_host)
        size = size_of(texts) if request.gpu_threshold else 0
        read = request.shape.enough(request.pair) * _BYTES_PER_TOKEN * len(texts) or size
        return (device, *on_host) if min(size, read) >= request.gpu_threshold else on_host

    def _check(self, route: str, request: Request) -> bool:
        """Whether `route` gives what Rust does on the probes, in the form that `request` asks for."""
        if request.tensors == "pt":
            torch_module()  # whose absence is no fault of the route
        with NO_FORK:
            if route not in self.faults and (route, request.tensors, request.flat) not in self._passed:
                try:
                    self._probe(route, request)
                    self._passed.add((route, request.tensors, request.flat))
                except Exception as error:  # noqa: BLE001 (a wrong kernel can cause any kind)
                    self._drop(route, error)
                if {QUICK, "cpu"} <= {passed[0] for passed in self._passed}:
                    self._gate.probed()
        return route not in self.faults

    def _probe(self, route: str, request: Request) -> None:
        reference, device = self._reference, route if route.startswith("cuda") else "cpu"

        def run(texts: tuple[str, ...], trial: Request) -> Result | None:
            with contextlib.suppress(Unsupported):
                return take(
                    route, reference, self.program, reference.template_for(trial), texts, trial, device
                )
            return None

        long = route != QUICK and not any(route in passed for passed in self._passed)
        checks.probe(reference, route, run, request, quick=route == QUICK, long=long)

    def _drop(self, route: str, error: Exception) -> None:
        verb = "failed their check" if isinstance(error, MismatchError) else "could not run"
        self.faults[route] = f"the kernels {verb} on {route}: {error}"
        self._passed = {passed for passed in self._passed if route not in passed}
        instead = "the Rust tokenizer" if route == "cpu" else "the CPU engine"
        warnings.warn(f"{self.faults[route]}. Using {instead} instead.", RuntimeWarning, stacklevel=2)


def take(
    route: str,
    reference: Reference,
    program: Program | None,
    template: Template,
    texts: Texts,
    request: Request,
    device: str,
) -> Result | None:
    """The result by one route, or None if the quick driver declines."""
    if route == QUICK:
        if type(program) is ScanProgram and type(texts) is tuple:
            return drivers.quickly(reference, program, template, texts, request, device)
        return None
    if route == "cpu" and isinstance(texts, Rows):
        texts = texts.to_host()
    from_cupy = isinstance(texts, Rows) and texts.from_cupy
    with engine_on(route).session(cupy_input=from_cupy, cupy_output=request.tensors == "cupy") as engine:
        return drivers.in_passes(engine, reference, program, template, texts, request, device)


def _may_be_small(texts: Texts, request: Request) -> bool:
    cut = request.shape.enough(request.pair) and len(texts) <= MAX_ROWS
    return isinstance(texts, tuple) and (bool(cut) or fits_small(texts))


def _all_foreign(texts: Texts) -> bool:
    """Whether the automaton would refuse every row, so that starting it only costs time."""
    if isinstance(texts, Rows):
        return False
    for text in texts:
        if not isinstance(text, str) or text.isascii():
            return False
    return bool(texts)
