"""Whether a call goes to the kernels or, while they are not ready, to Rust."""

import os

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.compiler.program import Program, compile_definition

_WORTH_WAITING_BYTES = 1 << 20


class Gate:
    """The way to the kernels of one definition or, with None, to those of `pad` and `decode`."""

    def __init__(self, definition: Definition | None, overlap: int = 0) -> None:
        self._definition, self._overlap, self._work = definition, overlap, 0
        self.open = False  # once True, it stays so
        self.failure = ""  # why nothing is compiled in the background

    def ready(self, size: int = 0, rows: int = 1, *, needed: bool = False) -> bool:
        """Whether the kernels should take `rows` of `size` bytes or ids in all. If not, Rust must."""
        self._work += size
        if needed or self._work > _WORTH_WAITING_BYTES or os.environ.get("HF_DNATOK_WAIT") == "1":
            self.open = True
        return self.open

    def program(self) -> Program:
        """The tables. Raises `Unsupported` if there can be none."""
        assert self._definition
        return compile_definition(self._definition, self._overlap)

    def probed(self) -> None:
        """Note that the kernels have run on the CPU, so that later processes know them to be cached."""


LISTS = Gate(None)
