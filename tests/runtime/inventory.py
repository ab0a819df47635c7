"""What the package can compile, and what this process has compiled or loaded."""

import contextlib
import importlib
import inspect
import pkgutil

import hf_dnatok
from hf_dnatok.engines import cpu
from hf_dnatok.runtime.jit import Compiled, Deferred


def _all_globals():
    for module in pkgutil.walk_packages(hf_dnatok.__path__, "hf_dnatok."):
        with contextlib.suppress(ModuleNotFoundError):  # it needs an extra
            yield from vars(importlib.import_module(module.name)).values()


def _is_kernel(value):
    ours = inspect.isfunction(value) and value.__module__.startswith("hf_dnatok.")
    return ours and list(inspect.signature(value).parameters)[:3] == ["first", "last", "thread"]


def entry_points():
    """Each compiled function and kernel by its name."""
    found = {}
    for value in _all_globals():
        if isinstance(value, Compiled) or _is_kernel(value):
            function = getattr(value, "function", value)
            found[f"{function.__module__}.{function.__name__}"] = (
                cpu._driver(value) if function is value else value
            )
    return found


def signatures():
    return {
        f"{name}{signature}"
        for name, compiled in entry_points().items()
        for signature in getattr(compiled.dispatcher, "signatures", ())
    }


def _callees(function):
    for value in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(value, Compiled | Deferred) and value.function:
            yield value.function.__code__
            yield from _callees(value.function)


def never_compiled():
    """The names of those that were neither called nor are part of one that was."""
    points = entry_points()
    called = [compiled for compiled in points.values() if getattr(compiled.dispatcher, "signatures", ())]
    inside = {code for compiled in called for code in _callees(compiled.function)}
    return sorted(n for n, c in points.items() if c not in called and c.function.__code__ not in inside)
