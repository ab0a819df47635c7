"""The stock methods that take ids: padding, templates and decoding."""

import contextlib
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.core.integers import flatten
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.encoding import EncodingMethods
from hf_dnatok.hf.padding import pad_to_arrays

_FEW_IDS = 64  # for which the stock methods are as quick


def _length(ids: Any) -> int:
    """That of a list or a vector, and otherwise 0."""
    return len(ids) if type(ids) is list or getattr(ids, "ndim", 0) == 1 else 0


class IdMethods(EncodingMethods):
    def _decode(self, *args: Any, **kwargs: Any) -> str:
        return self._stock_twin()._decode(*args, **kwargs)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._stock_twin().convert_tokens_to_string(tokens)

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
        arguments = (
            encoded_inputs,
            padding,
            max_length,
            pad_to_multiple_of,
            padding_side,
            return_attention_mask,
            return_tensors,
        )
        with contextlib.suppress(Unsupported):
            return pad_to_arrays(self, *arguments)
        return super().pad(*arguments, verbose)

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """The ids inside the tokenizer's template."""
        parts = self._encoder().template(token_ids_1 is not None, True).parts[:, 0].tolist()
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
            and len(token_ids_0) > _FEW_IDS
            and None not in (special := self.all_special_ids)
        ):
            with contextlib.suppress(Unsupported):
                return np.isin(flatten([token_ids_0])[0], special, kind="sort").view(np.int8).tolist()
        return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)

    def _decode_rows(self, rows: Any, skip_special_tokens: Any, **options: Any) -> list[str]:
        ids, bounds = flatten(rows)
        if len(ids) <= _FEW_IDS or not isinstance(skip_special_tokens, bool):
            raise Unsupported("too few ids to gain")
        texts, left = self._tracker.decoder(self.__dict__).decode(ids, bounds, skip_special_tokens)
        for row in left:
            texts[row] = self._decode(
                ids[bounds[row] : bounds[row + 1]].tolist(), skip_special_tokens, **options
            )
        return texts

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any) -> Any:
        """The text of some ids."""
        if _length(token_ids) > _FEW_IDS and not args:
            with contextlib.suppress(Unsupported):
                return self._decode_rows([token_ids], skip_special_tokens, **kwargs)[0]
        if type(token_ids) is list and token_ids and type(token_ids[0]) is int and not args:
            return self._stock_twin()._decode(token_ids, skip_special_tokens, **kwargs)
        return self._stock_twin().decode(token_ids, skip_special_tokens, *args, **kwargs)

    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: bool = False,
        clean_up_tokenization_spaces: bool | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """The text of each row of ids."""
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        with contextlib.suppress(Unsupported):
            return self._decode_rows(sequences, skip_special_tokens, **kwargs)
        return self._stock_twin().batch_decode(sequences, skip_special_tokens, **kwargs)
