"""The ways in which a tokenizer can be changed."""

import sys
from typing import Any, Self

from hf_dnatok.hf import following, versions
from hf_dnatok.hf.encoding import EncodingMethods
from hf_dnatok.hf.tracking import Tracker


def _called_from_outside() -> bool:
    """Whether the caller's caller could keep a stage of the backend, which these two packages never do."""
    return not sys._getframe(2).f_globals.get("__name__", "").startswith(("transformers.", "hf_dnatok."))


class EditingMethods(EncodingMethods):
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._tracker = Tracker()  # which the backend's setter needs, also while unpickling
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"deprecation_warnings": {}, "_tracker": Tracker()}  # calls change only these

    def __copy__(self) -> Self:
        """As in stock, the two share a backend. So each looks for edits made through the other."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(self.__getstate__())
        self._tracker.fetches += 1
        self._tracker.exposed = twin._tracker.exposed = True
        return twin

    # Whoever reaches the backend may edit it, so the next call looks for changes.

    @property
    def _tokenizer(self) -> Any:
        self._tracker.fetches += 1
        self._tracker.exposed |= _called_from_outside()
        return self.__dict__["_tokenizer"]

    @_tokenizer.setter
    def _tokenizer(self, backend: Any) -> None:
        self.__dict__["_tokenizer"] = backend
        self._tracker.exposed |= _called_from_outside()
        self._tracker.doubt()

    @property
    def backend_tokenizer(self) -> Any:
        """The Rust tokenizer. Edits to it take effect on the next call."""
        self._tracker.exposed |= _called_from_outside()
        self._tracker.doubt()
        return self.__dict__["_tokenizer"]

    @property
    def decoder(self) -> Any:
        """The Rust decoder."""
        self._tracker.exposed = True
        return self._tokenizer.decoder

    def _convert_token_to_id_with_added_voc(self, token: str) -> int:
        index = self.__dict__["_tokenizer"].token_to_id(token)
        if index is None and token != self.unk_token:
            return self.unk_token_id
        return index

    # A family does what its Python class would.

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith(("_token", "_token_id")) and (family := following.family_of(self)):
            with following.edit(self, family):
                super().__setattr__(name, value)
        else:
            super().__setattr__(name, value)

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        if family := following.family_of(self):
            return following.add_tokens(self, family, new_tokens, special_tokens)
        return super()._add_tokens(new_tokens, special_tokens)

    @property
    def vocab_size(self) -> int:
        """The size of the vocabulary, without added tokens."""
        return self.init_kwargs.get(following.VOCAB_SIZE_KEY) or self.__dict__["_tokenizer"].get_vocab_size(
            False
        )

    if versions.V5:

        def update_post_processor(self) -> None:
            """Rebuild the template from `add_bos_token` and `add_eos_token`, unless a family has its own."""
            if not following.family_of(self):
                super().update_post_processor()
