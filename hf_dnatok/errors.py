"""The errors and warnings that cross layers."""


class Unsupported(Exception):
    """A driver does not cover this tokenizer or call, so the next one takes it. The message says why."""


class MismatchError(RuntimeError):
    """Two tokenizers that must agree gave different ids."""


class NotText(TypeError):
    """A row of a batch is not a string."""


class UnknownBasesWarning(UserWarning):
    """Ordinary sequence became unknown tokens, as it does with the model's own tokenizer."""
