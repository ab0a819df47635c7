"""What a run needs to know of a tokenizer, and its one way of calling it."""

import string
import warnings
from typing import Any

import numpy as np

from hf_dnatok.core.request import Request
from hf_dnatok.corpus.job import Options
from hf_dnatok.corpus.spans import Spans, overlapping
from hf_dnatok.files.alphabet import TAGS, Spelling
from hf_dnatok.passes.outputs import BOUNDS, IDS, OUTPUTS
from hf_dnatok.passes.plan import Shape
from hf_dnatok.passes.rows import from_ranges

_MOST_FOR_RUST = 1 << 21  # Bases in a call before the kernels are compiled. Rust takes 500 bytes a token.


class Recipe:
    """A tokenizer as it was loaded, and the options that it is applied with."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        self.tokenizer, self.options = tokenizer, options
        vocab = tokenizer.get_vocab()
        self.vocab_size = max(vocab.values()) + 1
        self.spelling = Spelling(tokenizer._alphabet().word_size, "".join(filter(vocab.__contains__, TAGS)))
        with tokenizer._encoder().reference.borrow() as rust:
            self.unknown_id = tokenizer._encoder().reference.unknown_id
            bare = rust.encode("A" * 12, add_special_tokens=False)
            marks = rust.post_process(bare, add_special_tokens=options.special_tokens).special_tokens_mask
        before = [*marks, 0].index(0)
        self.added = before, sum(marks) - before
        self.lacks_eod = options.format == "megatron" and options.append_eod and not any(marks[-1:])
        self.eod_id = tokenizer.eos_token_id if self.lacks_eod else None
        extra = sum(marks) + (self.eod_id is not None)
        if options.max_length is not None and options.max_length <= extra + options.overlap:
            raise ValueError(f"--max-length must be larger than --overlap plus the {extra} special tokens")
        limit = options.max_length and options.max_length - (self.eod_id is not None)
        self.shape = overlapping(limit, options.overlap) if limit else None
        if options.kmers:
            self.prepared()

    def warn_of_no_boundary(self) -> None:
        if self.lacks_eod and self.eod_id is None:
            warnings.warn(
                "the rows end in no special token and the model has no EOS, so nothing marks where "
                "a document ends; --no-append-eod accepts that",
                stacklevel=1,
            )

    def prepared(self, kmers: str | None = None, keep_case: bool = False) -> Any:
        """The tokenizer that takes raw sequence. `kmers` is how the input itself was cut, if it was."""
        name = self.tokenizer.name_or_path
        try:
            return self.tokenizer._for_sequence(
                kmers or self.options.kmers, keep_case or self.options.keep_case
            )
        except ValueError as error:
            raise ValueError(
                f"--kmers is for a vocabulary of spaced k-mers, and {name} cuts sequence itself"
                if self.options.kmers
                else f"{name} expects k-mers that are already cut: say how to cut them, with "
                "--kmers adjacent (as codons are) or --kmers overlapping"
            ) from error


def tokenize(
    prepared: Any, data: np.ndarray, spans: Spans, *keys: str, special: bool, shape: Shape | None = None
) -> dict[str, np.ndarray]:
    """The flat ids of `spans`, where each row starts, and the planes of `keys`."""
    keys = tuple(key for key in OUTPUTS if key in (IDS, BOUNDS, *keys))
    reverse = spans.minus if spans.minus.any() else False
    request = Request(shape or Shape(), keys, flat=True, add_special_tokens=special, reverse=reverse)
    if spans.lengths.sum() > _MOST_FOR_RUST:
        prepared._encoder().gate.ready(needed=True)
    return prepared._submit(from_ranges(data, spans.starts, spans.ends), request)[1].data


def dropped_letters(prepared: Any) -> list[int]:
    """The characters of sequence that give no token at all, as in a BPE that has no unknown token."""
    known = prepared._encoder().derived
    if dropped_letters not in known:
        with prepared._encoder().reference.borrow() as rust:
            has_none = hasattr(rust.model, "byte_fallback") and rust.model.unk_token is None
            letters = string.ascii_letters + "-.*?" if has_none else ""
            known[dropped_letters] = [
                ord(c) for c in letters if rust.encode(f"A{c}").ids == rust.encode("A").ids
            ]
    return known[dropped_letters]
