"""Which driver a request goes to, and the check of each before its first result.

A route is "cuda:N", ONE_CALL or "cpu". One that fails its check, or whose device fails, is not taken again.
A GPU that is out of memory is passed over for that call alone.
"""

import contextlib
import functools
import math
import warnings

from hf_dnatok.compiler.program import ScanProgram
from hf_dnatok.compiler.stages import steps_of
from hf_dnatok.core import break_even, checks, drivers
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, size_of
from hf_dnatok.core.results import Result
from hf_dnatok.engines.base import DeviceError
from hf_dnatok.engines.devices import device_of, engine_on
from hf_dnatok.engines.tensors import memory_errors
from hf_dnatok.errors import MismatchError, Unsupported
from hf_dnatok.passes.outputs import ATTENTION, BEYOND_RUST, IDS, NEED_SPANS
from hf_dnatok.passes.plan import LONGEST, Shape
from hf_dnatok.passes.rows import Rows
from hf_dnatok.passes.small_batch import MAX_ROWS, fits_small
from hf_dnatok.runtime.gate import Gate
from hf_dnatok.runtime.threads import NO_FORK

REFUSED_ROW = "the row holds a character or an added token that the tables leave to Rust"
ONE_CALL = "the driver for small batches"
_BYTES_PER_TOKEN = 6  # about how much text truncation reads for each token that it keeps


class Routes:
    """The routes of one definition."""

    def __init__(self, reference: Reference, gate: Gate) -> None:
        """Fetch the tables, or raise `Unsupported` if there can be none."""
        self._reference, self._gate, self.program = reference, gate, gate.program()
        self._scans = isinstance(self.program, ScanProgram)
        steps = steps_of(reference.stages["post_processor"], "processors")
        self._trims_offsets = not self._scans and any(step.get("trim_offsets") for step in steps)
        self.faults: dict[str, str] = {}  # why each route that failed is no longer taken
        self._passed: set[tuple[str, str | None, bool]] = set()  # routes, each with a form of output
        self._thresholds: dict[tuple[str, str, bool], float] = {}  # for each GPU and form of output

    def run(self, texts: Texts, request: Request, device: str) -> Result:
        """Return the result from the first route that can give it, or raise `Unsupported`."""
        if request.split_special_tokens:
            raise Unsupported("split_special_tokens")
        if self._trims_offsets and not NEED_SPANS.isdisjoint(request.keys):
            raise Unsupported("post-processor: trim_offsets")
        for route in self._in_order(texts, request, device):
            if route == "cpu" and self._scans and _none_is_ascii(texts):
                raise Unsupported(REFUSED_ROW)
            if (route, request.tensors, request.flat) not in self._passed:
                if route == ONE_CALL and not _may_be_small(texts, request):  # or it is compiled for nothing
                    continue
                if not self._check(route, request):
                    continue
            try:
                if result := self._take(route, texts, request, device):
                    return result
            except DeviceError as error:
                self._drop(route, error)
            except memory_errors(route):
                continue
        raise Unsupported(self.faults["cpu"])

    def working(self, device: str) -> str | None:
        """Return the first of `device` and the CPU on which the kernels pass their check."""
        self._check(ONE_CALL, Request(Shape()))
        if device != "cpu" and self._check(device, Request(Shape(), tensors="pt")):
            return device
        return "cpu" if self._check("cpu", Request(Shape())) else None

    def _in_order(self, texts: Texts, request: Request, device: str) -> tuple[str, ...]:
        if request.trim and not NEED_SPANS.isdisjoint(request.keys):
            return ("cpu",)  # only there can offsets be moved past the trimmed bases
        one_call = self._scans and type(texts) is tuple and BEYOND_RUST.isdisjoint(request.keys)
        on_host = (ONE_CALL, "cpu") if one_call else ("cpu",)
        if device == "cpu":
            return on_host
        if isinstance(texts, Rows) and not texts.on_host:
            return (device_of(texts.text) or device, *on_host)
        size, threshold = size_of(texts), request.gpu_threshold
        size = min(size, request.shape.enough(request.pair) * _BYTES_PER_TOKEN * len(texts) or size)
        if threshold is None:
            small = size < break_even.SIZES[0]
            threshold = math.inf if small else self.threshold(device, request.tensors, request.flat)
        return (device, *on_host) if size >= threshold else on_host

    def threshold(self, device: str, tensors: str | None, flat: bool = False) -> float:
        """Return the bytes of text from which `device` beats the CPU. It is measured once for each form."""
        # Lists are made on the host from flat arrays, in the same time whichever engine filled those.
        form = (device, tensors, flat) if tensors else (device, "np", True)
        with NO_FORK:
            if form not in self._thresholds:
                keys = (IDS,) if form[2] else (IDS, ATTENTION)
                shape = Shape() if form[2] else Shape(pad_to=LONGEST, pad_id=0)
                request = Request(shape, keys, *form[1:])
                try:
                    if self._check(device, request) and self._check("cpu", request):
                        self._thresholds[form] = self._measure(device, request)
                except Unsupported:
                    self._thresholds[form] = math.inf
                except DeviceError as error:
                    self._drop(device, error)
                except memory_errors(device):
                    pass
        return self._thresholds.get(form, math.inf)

    def _measure(self, device: str, request: Request) -> float:
        def run(route: str, texts: tuple[str, ...]) -> None:
            self._take(route, texts, request, device)
            with engine_on(device).session(cupy_output=request.tensors == "cupy") as engine:
                engine.wait()

        runs = [functools.partial(run, route) for route in (device, "cpu")]
        rows = break_even.sample_rows(self._reference)
        for warm_up in runs:  # which also waits for the caller's own work on the GPU
            warm_up(rows)
        return break_even.break_even(runs[0], runs[1], rows)

    def _take(self, route: str, texts: Texts, request: Request, device: str) -> Result | None:
        """Return the result by one route, or None if the batch is not small enough for ONE_CALL."""
        program = self.program
        if route == ONE_CALL:
            if type(program) is ScanProgram and type(texts) is tuple:
                return drivers.in_one_call(self._reference, program, texts, request, device)
            return None
        from_cupy = isinstance(texts, Rows) and texts.from_cupy
        with engine_on(route).session(cupy_input=from_cupy, cupy_output=request.tensors == "cupy") as engine:
            return drivers.in_passes(engine, self._reference, program, texts, request, device)

    def _check(self, route: str, request: Request) -> bool:
        """Return whether `route` agrees with Rust on the probes, in the form of output of `request`."""
        with NO_FORK:
            if route not in self.faults and (route, request.tensors, request.flat) not in self._passed:
                try:
                    self._probe(route, request)
                    self._passed.add((route, request.tensors, request.flat))
                except (MismatchError, DeviceError) as error:
                    self._drop(route, error)
                except memory_errors(route):
                    return False
                if {ONE_CALL, "cpu"} <= {passed[0] for passed in self._passed}:
                    self._gate.probed()
        return route not in self.faults

    def _probe(self, route: str, request: Request) -> None:
        def run(texts: tuple[str, ...], trial: Request) -> Result | None:
            with contextlib.suppress(Unsupported):
                return self._take(route, texts, trial, route if route.startswith("cuda") else "cpu")
            return None

        long = route != ONE_CALL and not any(route in passed for passed in self._passed)
        checks.probe(self._reference, route, run, request, small=route == ONE_CALL, long=long)

    def _drop(self, route: str, error: Exception) -> None:
        verb = "failed their check" if isinstance(error, MismatchError) else "could not run"
        self.faults[route] = f"the kernels {verb} on {route}: {error}"
        self._passed = {passed for passed in self._passed if route not in passed}
        instead = "the Rust tokenizer" if route == "cpu" else "the CPU engine"
        warnings.warn(f"{self.faults[route]}. Using {instead} instead.", RuntimeWarning, stacklevel=2)


def _may_be_small(texts: Texts, request: Request) -> bool:
    truncated = request.shape.enough(request.pair) and len(texts) <= MAX_ROWS
    return isinstance(texts, tuple) and (bool(truncated) or fits_small(texts))


def _none_is_ascii(texts: Texts) -> bool:
    """Return whether the automaton would refuse every row, so that starting it only costs time."""
    if isinstance(texts, Rows):
        return False
    for text in texts:
        if not isinstance(text, str) or text.isascii():
            return False
    return bool(texts)
