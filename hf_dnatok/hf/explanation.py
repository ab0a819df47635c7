"""What `explain()` reports."""

from collections.abc import Callable
from dataclasses import dataclass

from hf_dnatok.core.encoder import Encoder, Tally
from hf_dnatok.errors import Unsupported


@dataclass(frozen=True, repr=False)
class Explanation:
    engine: str
    kernel: str
    kernel_rows: int
    rust_rows: int
    reasons: dict[str, int]  # why rows went to Rust, and how many
    early_rows: int  # which Rust answered while the kernels were not ready
    faults: list[str]  # of an engine that is no longer used, or of compiling in the background

    def __repr__(self) -> str:
        lines = [
            f"engine: {self.engine}",
            f"kernel: {self.kernel}",
            f"rows on the kernels: {self.kernel_rows:,}",
        ]
        lines += [
            f"rows in Rust: {self.rust_rows:,}",
            *(f"  {n:,}: {reason}" for reason, n in self.reasons.items()),
        ]
        lines += [f"rows in Rust before the kernels were ready: {self.early_rows:,}"] * bool(self.early_rows)
        return "\n".join([*lines, *(f"fault: {fault}" for fault in self.faults)])


def explain(current_encoder: Callable[[], Encoder], device: str, tally: Tally) -> Explanation:
    try:
        encoder = current_encoder()
        routes = encoder.routes
    except Unsupported as error:
        engine, kernel, faults = device, f"none, so Rust ({error})", []
    else:
        route = routes.working(device)
        engine, kernel = (
            route or "cpu",
            routes.program.kernel if route else f"none, so Rust ({routes.faults['cpu']})",
        )
        faults = [fault for fault in (*routes.faults.values(), encoder.gate.failure) if fault]
    reasons = tally.rust_rows
    return Explanation(
        engine, kernel, tally.kernel_rows, reasons.total(), dict(reasons), tally.early_rows, faults
    )
