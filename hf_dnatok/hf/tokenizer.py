"""`DNATokenizerFast`: how it is made, saved and inspected, and the stock methods that it speeds up."""

import copy
import inspect
import os
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

from hf_dnatok.engines.devices import check_device
from hf_dnatok.families.published import FAMILIES
from hf_dnatok.hf import loading, saving, versions
from hf_dnatok.hf.ids import IdMethods
from hf_dnatok.hf.requests import LOAD_OPTIONS
from hf_dnatok.hf.sequence import SequenceMethods
from hf_dnatok.hf.tracking import Tracker


class DNATokenizerFast(SequenceMethods, IdMethods):
    """A `PreTrainedTokenizerFast` that gives the same results from lookup-table and BPE kernels.

    Beside the stock arguments, each way of making one takes these:

    - `device`: "cpu", "cuda", "cuda:N" or "auto". On a GPU, "pt" output is made there and stays there.
    - `validate`: the share of rows to check against Rust, or True for all. A difference raises.
    - `uppercase`: upper-case a to z first, for soft-masked sequence.
    - `overlapping_kmers`: cut raw sequence into the overlapping k-mers of a vocabulary like DNABERT-1's.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._tracker = Tracker()  # which the backend's setter needs, also while unpickling
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name) for name in LOAD_OPTIONS if name in kwargs}
        if kwargs.get("vocab_file") and not (kwargs.get("tokenizer_file") or kwargs.get("tokenizer_object")):
            stock = loading.from_vocabulary(kwargs.pop("vocab_file"), kwargs.pop("merges_file", None), kwargs)
        else:
            stock = PreTrainedTokenizerFast(*args, **kwargs)
        self._adopt(vars(stock), **options)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike,
        *inputs: Any,
        trust_remote_code: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a hub name or folder. With `trust_remote_code`, its own code is run and compared."""
        options = {name: kwargs.pop(name) for name in LOAD_OPTIONS if name in kwargs}
        if kwargs.pop("_from_auto", False) and trust_remote_code is None:
            trust_remote_code = versions.swallowed_trust(inspect.currentframe().f_back)  # type: ignore[union-attr]
        kwargs.pop("use_fast", None)
        name = os.fspath(pretrained_model_name_or_path)
        stock = loading.load(name, inputs, kwargs, trust_remote_code=bool(trust_remote_code))
        return cls.__new__(cls)._adopt(vars(stock), **options)

    @classmethod
    def from_tokenizer(cls, stock: Any, **options: Any) -> Self:
        """A fast copy of a loaded tokenizer, which is left as it is."""
        if isinstance(stock, DNATokenizerFast):
            options = stock._options() | options
        if not isinstance(stock, PreTrainedTokenizerFast):
            return cls.__new__(cls)._adopt(vars(loading.from_python(stock)), **options)
        self = cls.__new__(cls)._adopt(copy.deepcopy(vars(stock)), **options)
        if not type(stock).__module__.startswith(("transformers.", "hf_dnatok.")):  # it may override anything
            loading.compare(self._stock_twin(copy.deepcopy(stock.backend_tokenizer)), stock)
        return self

    def _adopt(
        self,
        attributes: dict[str, Any],
        *,
        device: Any = "cpu",
        validate: float = False,
        **preparation: Any,
    ) -> Self:
        if not 0 <= validate <= 1:
            raise ValueError(f"validate must be True or a share of the rows from 0 to 1, not {validate!r}")
        self.__dict__.update(attributes, _device=check_device(device), _validate=float(validate))
        self._prepare(**preparation)
        return self

    def _options(self) -> dict[str, Any]:
        return {"device": self._device, "validate": self._validate, "overlapping_kmers": bool(self._overlap)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"deprecation_warnings": {}, "_tracker": Tracker()}  # calls change only these

    # Whoever reaches the backend may edit it, so the next call looks for changes.

    @property
    def _tokenizer(self) -> Any:
        self._tracker.touched = True
        return self.__dict__["_tokenizer"]

    @_tokenizer.setter
    def _tokenizer(self, backend: Any) -> None:
        self._tracker.suspect = True
        self.__dict__["_tokenizer"] = backend

    @property
    def backend_tokenizer(self) -> Any:
        """The Rust tokenizer. Edits to it take effect on the next call."""
        self._tracker.suspect = self._tracker.exposed = True
        return self.__dict__["_tokenizer"]

    def _convert_token_to_id_with_added_voc(self, token: str) -> int:
        index = self.__dict__["_tokenizer"].token_to_id(token)
        return self.unk_token_id if index is None else index

    def train_new_from_iterator(self, *args: Any, **kwargs: Any) -> Self:
        """Train a tokenizer like this one, with the stock method's arguments and result."""
        from hf_dnatok.training import train_like  # which loads pyarrow and Numba

        trained = train_like(self._stock_twin(), *args, **kwargs)
        return (
            type(self).__new__(type(self))._adopt(vars(trained), device=self._device, validate=self._validate)
        )

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """Does nothing: the stock method would have later saves copy this package's source."""

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], *args: Any, **kwargs: Any
    ) -> tuple[str, ...]:
        files = self._stock_twin()._save_pretrained(save_directory, file_names, *args, **kwargs)
        return (*files, saving.finish_folder(self, file_names[0], bool(self._overlap)))

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        """Write the vocabulary in the files that the model's own tokenizer uses."""
        name = self.init_kwargs.get(loading.FAMILY_KEY)
        as_text = name in FAMILIES and FAMILIES[name].vocab_file == "vocab.txt"
        numbered = name == "DNAKmerTokenizer"
        return saving.save_vocabulary(
            self._tokenizer, save_directory, filename_prefix, as_text=as_text, numbered=numbered
        )


versions.register(DNATokenizerFast)
