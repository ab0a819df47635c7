"""The errors that cross layers."""


class Unsupported(Exception):
    """The kernels do not cover this tokenizer or call, so Rust takes it. The message says why."""


class MismatchError(RuntimeError):
    """Two tokenizers that must agree gave different ids."""
