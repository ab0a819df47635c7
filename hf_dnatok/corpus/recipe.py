"""A run's tokenizer, and how its options apply to it."""

import warnings
from typing import Any

import numpy as np

from hf_dnatok.core.flat import FlatBatch
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.corpus.job import Options
from hf_dnatok.corpus.spans import Spans
from hf_dnatok.files.alphabet import Spelling
from hf_dnatok.hf.calls import flat_request, sequence_encoder, window_shape
from hf_dnatok.passes.outputs import SAMPLES
from hf_dnatok.passes.rows import from_ranges

_MOST_FOR_RUST = 1 << 21  # bases in a call until the kernels are compiled; Rust takes 500 bytes a token


class Recipe:
    """A tokenizer as it was loaded, and the options that it is applied with."""

    def __init__(self, tokenizer: Any, options: Options) -> None:
        self.tokenizer, self.options = tokenizer, options
        encoder = sequence_encoder(tokenizer, options.kmers, options.molecule, options.keep_case)
        self.definition, self.vocab_size = encoder.reference.definition, encoder.vocab_size
        self.vocabulary, self.unknown_id = encoder.vocabulary, encoder.reference.unknown_id
        self.spelling = Spelling(self.vocabulary.word_size, self.vocabulary.marks)
        template = encoder.reference.template(False, options.special_tokens)
        before = int(template.added_before[0])
        self.added = before, template.added - before  # how many special tokens start a row, and end it
        self.lacks_eod = options.format == "megatron" and options.append_eod and not self.added[1]
        self.eod_id = tokenizer.eos_token_id if self.lacks_eod else None
        extra = template.added + (self.eod_id is not None)
        if options.max_length is not None and options.max_length <= extra + options.overlap:
            raise ValueError(f"--max-length must be larger than --overlap plus the {extra} special tokens")
        limit = options.max_length and options.max_length - (self.eod_id is not None)
        self._shape = window_shape(limit, options.overlap) if limit else None
        if options.kmers:
            self.encoder()

    def warn_of_no_boundary(self) -> None:
        if self.lacks_eod and self.eod_id is None:
            warnings.warn(
                "the rows end in no special token and the model has no EOS, so nothing marks where "
                "a document ends; --no-append-eod accepts that",
                stacklevel=1,
            )

    def encoder(self, kmers: str | None = None) -> SequenceEncoder:
        """Return the encoder, or raise if it cannot take sequence. `kmers` is how the input came cut."""
        options = self.options
        encoder = sequence_encoder(
            self.tokenizer, kmers or options.kmers, options.molecule, options.keep_case
        )
        _ = encoder.encoder  # Making it checks the preparation on sample sequence.
        return encoder

    def tokenize(
        self,
        encoder: SequenceEncoder,
        text: np.ndarray,
        bases: np.ndarray,
        spans: Spans,
        *keys: str,
        bare: bool = False,
    ) -> FlatBatch:
        """Return the ids, samples and `keys` of the rows of `spans`, or if `bare` of just their own tokens.

        The spans lie in `text`. `bases` is that same array or, if it holds tags, a copy with those blanked.
        """
        rows = from_ranges(text, spans.starts, spans.ends)
        request = flat_request(
            self.tokenizer,
            rows,
            [SAMPLES, *keys],
            add_special_tokens=self.options.special_tokens and not bare,
            reverse_complement=spans.minus,
            shape=None if bare else self._shape,
        )
        if bases is not text and not self.vocabulary.regions:  # Carbon's encoder finds its tags itself
            request.bases = from_ranges(bases, spans.starts, spans.ends)
        request.needs_kernels = spans.lengths.sum() > _MOST_FOR_RUST
        return encoder.encode(rows, request).flat_batch()
