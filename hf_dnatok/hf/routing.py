"""Which engine takes a batch."""

import contextlib
import time
from collections.abc import Iterator

from hf_dnatok.engines.base import Engine
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.devices import engine_for
from hf_dnatok.passes.rows import Rows

_WORTH_RACING = 4 << 20  # bytes, which the CPU finishes in about a millisecond
_HEATS = 3  # the first of them pays for compiling


@contextlib.contextmanager
def _timed(engine: Engine, rates: list[float], size: int) -> Iterator[Engine]:
    began = time.perf_counter()
    with engine.session():
        yield engine
    if len(rates) < _HEATS:
        rates.append(size / (time.perf_counter() - began))


def route(
    device: str, rows: Rows, for_device: bool, rates: dict[str, list[float]]
) -> contextlib.AbstractContextManager[Engine]:
    """The engine for host `rows`, inside its session.

    Output for the device is made there. For output bound for the host, the engines take turns on the first
    large batches, whose rates are kept in `rates`, and the faster one gets the rest.
    """
    if device == "cpu":
        return CPU.session()
    if for_device:
        return engine_for(device).session()
    size = int((rows.stops - rows.starts).sum())
    if size < _WORTH_RACING:
        return CPU.session()
    runners = {engine: rates.setdefault(engine.name, []) for engine in (CPU, engine_for(device))}
    engine = min(runners, key=lambda runner: (len(runners[runner]), -max(runners[runner], default=0)))
    return _timed(engine, runners[engine], size)
