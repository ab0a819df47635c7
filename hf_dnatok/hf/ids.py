"""The stock methods that take ids: padding, templates and decoding."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from transformers import BatchEncoding
from transformers.utils import to_py_obj

from hf_dnatok.core.decoding import CLEANED_UP, FEW_IDS
from hf_dnatok.core.integers import flatten
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.encoding import EncodingMethods
from hf_dnatok.hf.following import FAMILY_KEY
from hf_dnatok.hf.padding import by_key, pad_to_arrays, with_derived
from hf_dnatok.passes.outputs import DERIVED
from hf_dnatok.runtime.gate import LISTS

_CLEANED_UP = re.compile(f"[{''.join(CLEANED_UP)}]").search


def _length(ids: Any) -> int:
    """That of a list or a vector, and otherwise 0."""
    return len(ids) if type(ids) is list or getattr(ids, "ndim", 0) == 1 else 0


def _are_few(rows: Any) -> bool:
    """Whether these are rows of ids, by the first of which there are too few for a table to gain."""
    listed = type(rows) is list or getattr(rows, "ndim", 0) == 2
    return listed and len(rows) > 0 and 0 < len(rows) * _length(rows[0]) <= FEW_IDS


class IdMethods(EncodingMethods):
    def _skipped(self, skip_special_tokens: Any) -> Collection[int] | None:
        """The ids that decoding leaves out: a Python class's own, or None for those that Rust does."""
        if not skip_special_tokens:
            return ()
        return (
            {id for id in self.all_special_ids if id is not None} if FAMILY_KEY in self.init_kwargs else None
        )

    def _decode(
        self,
        token_ids: Any,
        skip_special_tokens: Any = False,
        clean_up_tokenization_spaces: Any = None,
        **kwargs: Any,
    ) -> str:
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        if skip_special_tokens and type(ids) is list and (skipped := self._skipped(True)) is not None:
            ids, skip_special_tokens = [id for id in ids if id not in skipped], False
        if type(ids) is list:
            text = self.__dict__["_tokenizer"].decode(ids, skip_special_tokens)
            asked = clean_up_tokenization_spaces
            if not (self.clean_up_tokenization_spaces if asked is None else asked) or not _CLEANED_UP(text):
                return text
        return self._stock_twin()._decode(ids, skip_special_tokens, clean_up_tokenization_spaces, **kwargs)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        decoder = self.__dict__["_tokenizer"].decoder
        return " ".join(tokens) if decoder is None else decoder.decode(tokens)

    # The stock methods fetch the backend, some for each id, and after a fetch the next call looks for edits.

    def __len__(self) -> int:
        return self.__dict__["_tokenizer"].get_vocab_size(True)

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        """How many special tokens the template adds to a text, or to a `pair`."""
        return self.__dict__["_tokenizer"].num_special_tokens_to_add(pair)

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        """The token of an id, or those of several."""
        token_of = self.__dict__["_tokenizer"].id_to_token
        if isinstance(ids, int):
            return token_of(ids)
        numbers: Iterable[int] = map(int, ids.tolist() if getattr(ids, "ndim", 0) == 1 else ids)
        if skip_special_tokens:
            numbers = itertools.filterfalse(set(self.all_special_ids).__contains__, numbers)
        return list(map(token_of, numbers))

    def pad(
        self,
        encoded_inputs: Any,
        padding: Any = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: Any = None,
        verbose: bool = True,
    ) -> BatchEncoding:
        """Pad encoded inputs as the stock method does. Tensors are made on the host."""
        options = (
            padding,
            max_length,
            pad_to_multiple_of,
            padding_side,
            return_attention_mask,
            return_tensors,
        )
        features = by_key(encoded_inputs)
        if isinstance(features, Mapping) and not features.keys().isdisjoint(DERIVED):
            rest = self.pad(
                {key: rows for key, rows in features.items() if key not in DERIVED}, *options, verbose
            )
            left = (padding_side or self.padding_side) == "left"
            return with_derived(
                features, rest, self.model_input_names[0], left, padding not in (False, None, "do_not_pad")
            )
        with contextlib.suppress(Unsupported):
            if not self._subclassed:
                return pad_to_arrays(self, features, *options)
        return super().pad(features, *options, verbose)

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """The ids inside the tokenizer's template."""
        parts = self._encoder().reference.template(token_ids_1 is not None, True).parts[:, 0].tolist()
        return [
            id for part in parts for id in ([part] if part >= 0 else (token_ids_0, token_ids_1)[~part] or [])
        ]

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        """1 for each special token and 0 for the rest, once the ids are inside their template."""
        if not already_has_special_tokens:
            blanks = [None if ids is None else [-1] * len(ids) for ids in (token_ids_0, token_ids_1)]
            return [int(id >= 0) for id in self.build_inputs_with_special_tokens(blanks[0] or [], blanks[1])]
        if (
            token_ids_1 is None
            and len(token_ids_0) > FEW_IDS
            and None not in (special := self.all_special_ids)
        ):
            with contextlib.suppress(Unsupported):
                return np.isin(flatten([token_ids_0])[0], special, kind="sort").view(np.int8).tolist()
        return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)

    def _decode_rows(self, rows: Any, skip_special_tokens: Any, **options: Any) -> list[str]:
        if self._subclassed or not isinstance(skip_special_tokens, bool):
            raise Unsupported("the stock method must decide")
        ids, bounds = flatten(rows)
        if len(ids) <= FEW_IDS or not (LISTS.open or LISTS.ready(len(ids), len(bounds))):
            raise Unsupported("too few ids to gain")
        texts, left = self._encoder().decoder().decode(ids, bounds, self._skipped(skip_special_tokens))
        for row in left:
            texts[row] = self._decode(
                ids[bounds[row] : bounds[row + 1]].tolist(), skip_special_tokens, **options
            )
        return texts

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any) -> Any:
        """The text of some ids."""
        if args or self._subclassed:
            return super().decode(token_ids, skip_special_tokens, *args, **kwargs)
        if _length(token_ids) > FEW_IDS:
            with contextlib.suppress(Unsupported):
                return self._decode_rows([token_ids], skip_special_tokens, **kwargs)[0]
        ids = (
            token_ids.tolist() if type(token_ids) is not list and hasattr(token_ids, "tolist") else token_ids
        )
        if type(ids) is int or (type(ids) is list and ids and type(ids[0]) is int):
            return self._decode(ids, skip_special_tokens, **kwargs)
        return super().decode(token_ids, skip_special_tokens, **kwargs)

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """The text of each row of ids."""
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        if not self._subclassed and _are_few(sequences):
            return [self.decode(row, skip_special_tokens, **kwargs) for row in to_py_obj(sequences)]
        with contextlib.suppress(Unsupported):
            return self._decode_rows(sequences, skip_special_tokens, **kwargs)
        return super().batch_decode(sequences, skip_special_tokens, **kwargs)
