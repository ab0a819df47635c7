"""Let `AutoTokenizer` take `tokenizer_type="dnatok"`, without importing it, since that loads torch."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hf_dnatok.hf import versions

_AUTO = "transformers.models.auto.tokenization_auto"


class _AfterImport:
    """A finder that calls `hook` with one module, once its ordinary loader has run it."""

    def __init__(self, name: str, hook: Callable[[ModuleType], None]) -> None:
        self._name, self._hook, self._finding = name, hook, False

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._name or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._finding = False
        run = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            run(module)
            self._hook(module)

        spec.loader.exec_module = exec_module
        return spec


def register(tokenizer_class: Any) -> None:
    # A registered class is also found by any config that names it, with or without "Fast". DNABERT-1's name
    # "DNATokenizer", so this one stands in.
    class HfDnatokLoader:
        @staticmethod
        def from_pretrained(*args: Any, **kwargs: Any) -> Any:
            caller = inspect.currentframe().f_back  # type: ignore[union-attr]
            if caller and caller.f_globals["__name__"] == _AUTO:  # which does not pass this on
                kwargs.setdefault("trust_remote_code", caller.f_locals.get("trust_remote_code"))
            return tokenizer_class.from_pretrained(*args, **kwargs)

    def hook(module: ModuleType) -> None:
        versions.add_tokenizer_type(module, "dnatok", HfDnatokLoader)

    if _AUTO in sys.modules:
        hook(importlib.import_module(_AUTO))  # which waits, if another thread is importing it
    else:
        sys.meta_path.insert(0, _AfterImport(_AUTO, hook))
