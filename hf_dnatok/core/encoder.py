"""One definition, and the entry point that every call goes through."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import Program
from hf_dnatok.core import checks, drivers
from hf_dnatok.core.decoding import Decoder
from hf_dnatok.core.hazards import Hazards
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts, size_of
from hf_dnatok.core.results import Result
from hf_dnatok.core.routes import REFUSED_ROW, Routes, take
from hf_dnatok.engines.devices import resolve_device
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import Unsupported
from hf_dnatok.passes.rows import Rows
from hf_dnatok.runtime.gate import Gate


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
        parsed = Definition(definition)
        self.reference, self.gate, self.tally = Reference(parsed, overlap), Gate(parsed, overlap), tally
        self.derived: dict[Any, Any] = {}  # what callers work out from the definition, which lasts as long
        self._routes: Routes | None = None
        self._no_tables = ""  # why

    def encode(self, texts: Texts, request: Request) -> Result:
        """Carry out a request: on a GPU, by the quick driver or on the CPU, and failing those in Rust.

        Whichever does, a row that the kernels refuse gets its tokens from Rust.
        """
        reference, tally, device = self.reference, self.tally, request.device
        if device != "cpu":
            device = resolve_device(device)
            if request.tensors == "pt":
                torch_module(device)  # which raises if it cannot reach that

        if self.gate.open or self._worth_waiting(texts, request):
            try:
                result = (self._routes or self.routes).run(texts, request, device)
                tally.kernel_rows += len(texts) - result.spliced
                if result.spliced:
                    tally.rust_rows[REFUSED_ROW] += result.spliced
            except Unsupported as error:
                result = self._without_tables(texts, request, device)
                tally.rust_rows[str(error)] += len(texts)
        else:
            result = drivers.in_rust(reference, texts, request, device)
            tally.early_rows += len(texts)

        if result.suspect and not request.quiet:
            tally.hazards.warn(reference, texts, request, result)
        if request.validate:
            samples = len(texts) // (1 + request.pair)
            chosen, tally.unchecked = checks.sample(samples, request.validate, tally.unchecked)
            checks.compare(reference, texts, request, result, chosen, "row")
        return result

    def _worth_waiting(self, texts: Texts, request: Request) -> bool:
        on_gpu = isinstance(texts, Rows) and not texts.on_host
        needed = on_gpu or bool(request.validate) or not drivers.rust_can(self.reference, request)
        return self.gate.ready(size_of(texts), len(texts), needed=needed)

    def _without_tables(self, texts: Texts, request: Request, device: str) -> Result:
        """Rust alone or, for the keys that it lacks, its tokens through the kernels that lay them out."""
        reference = self.reference
        if drivers.rust_can(reference, request):
            return drivers.in_rust(reference, texts, request, device)
        try:
            result = take("cpu", reference, None, reference.template_for(request), texts, request, device)
        except Unsupported as error:
            raise ValueError(f"{request.keys[-1]} is not available for this call: {error}") from None
        assert result
        return result

    @property
    def routes(self) -> Routes:
        """Waits for the kernels. Raises `Unsupported` if the definition has no tables."""
        if not self._routes and not self._no_tables:
            self.gate.ready(needed=True)
            try:
                self._routes = Routes(self.reference, self.gate)
            except Unsupported as error:
                self._no_tables = str(error)
        if not self._routes:
            raise Unsupported(self._no_tables)
        return self._routes

    @property
    def program(self) -> Program:
        return self.routes.program

    def decoder(self) -> Decoder:
        """Raises `Unsupported` if tokens cannot be decoded one by one."""
        if Decoder not in self.derived:
            self.derived[Decoder] = None
            self.derived[Decoder] = Decoder(self.reference)
        if self.derived[Decoder] is None:
            raise Unsupported("decoder: it looks across tokens")
        return self.derived[Decoder]
