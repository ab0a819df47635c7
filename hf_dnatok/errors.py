"""The errors and warnings that cross layers."""


class Unsupported(Exception):
    """The kernels do not cover this tokenizer or call, so a slower path takes it. The message says why."""


class NotSerializable(Unsupported, ValueError):
    """A part of the backend is Python code. A plain call is left to the stock method, and others fail."""


class MismatchError(RuntimeError):
    """Two tokenizers that must agree gave different ids. The message has the row and the position.

    Example:
        >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL, validate=True)
        >>> try:
        ...     batch = tok(["GATTACA"])
        ... except hf_dnatok.MismatchError as error:
        ...     print(error)
    """


class UnknownClass(ValueError):
    """A checkpoint names a tokenizer class that is not one of our families."""


class NotText(TypeError):
    """A row of a batch is not a string."""


class UnknownBasesWarning(UserWarning):
    """Ordinary sequence became unknown tokens, as it does with the model's own tokenizer.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=hf_dnatok.UnknownBasesWarning):
        ...     hf_dnatok.DNATokenizerFast.from_pretrained(MODEL).tokenize("ac")
        ['[UNK]', '[UNK]']
    """
