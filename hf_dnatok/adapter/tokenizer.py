"""`DNATokenizerFast`: how it is made, saved and inspected, and the stock methods that it speeds up."""

import contextlib
import copy
import inspect
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_dnatok.adapter import loading, saving, versions
from hf_dnatok.adapter.encoding import EncodingMethods
from hf_dnatok.adapter.padding import pad_to_arrays
from hf_dnatok.adapter.tracking import Tracker
from hf_dnatok.encoder.integers import flatten
from hf_dnatok.encoder.strands import COMPLEMENTS
from hf_dnatok.engines.devices import check_device, engine_for
from hf_dnatok.errors import Unsupported
from hf_dnatok.families.normalizers import with_uppercase
from hf_dnatok.families.published import FAMILIES
from hf_dnatok.families.spaced import spaced_kmer_size
from hf_dnatok.training import train_like

_OPTIONS = ("device", "validate", "uppercase", "overlapping_kmers")
_FEW_IDS = 64  # for which the stock methods are as quick


def _length(ids: Any) -> int:
    """That of a list or a vector, and otherwise 0."""
    return len(ids) if type(ids) is list or getattr(ids, "ndim", 0) == 1 else 0


@dataclass(frozen=True, repr=False)
class Explanation:
    engine: str
    kernel: str
    kernel_rows: int
    rust_rows: int
    reasons: dict[str, int]  # why rows went to Rust, and how many

    def __repr__(self) -> str:
        lines = [
            f"engine: {self.engine}",
            f"kernel: {self.kernel}",
            f"rows on the kernels: {self.kernel_rows:,}",
        ]
        reasons = [f"  {count:,}: {reason}" for reason, count in self.reasons.items()]
        return "\n".join([*lines, f"rows in Rust: {self.rust_rows:,}", *reasons])


class DNATokenizerFast(EncodingMethods):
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
        options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs}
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
        options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs}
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
        uppercase: bool | None = None,
        overlapping_kmers: bool | None = None,
    ) -> Self:
        if not 0 <= validate <= 1:
            raise ValueError(f"validate must be True or a share of the rows from 0 to 1, not {validate!r}")
        self.__dict__.update(attributes, _device=check_device(device), _validate=float(validate), _overlap=0)
        if uppercase is not None:
            self._tokenizer = with_uppercase(self._tokenizer, bool(uppercase))
        saved = self.init_kwargs.pop(saving.OVERLAP_KEY, False)
        if saved if overlapping_kmers is None else overlapping_kmers:
            self._overlap = spaced_kmer_size(self._tokenizer)
            if not self._overlap:
                raise ValueError(
                    "overlapping_kmers=True needs a vocabulary of spaced k-mers, such as DNABERT-1's"
                )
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

    def _decode(self, *args: Any, **kwargs: Any) -> str:
        return self._stock_twin()._decode(*args, **kwargs)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self._stock_twin().convert_tokens_to_string(tokens)

    @property
    def device(self) -> str:
        """Where "pt" output is made in this process: "cpu" or "cuda:N"."""
        return engine_for(self._device).name

    def explain(self) -> Explanation:
        """Which engine and kernel are in use, how many rows have gone to Rust, and why."""
        engine, tally = engine_for(self._device), self._tracker.tally
        try:
            encoder = self._encoder()
            reason = encoder.objection(engine)
            kernel = f"none, so Rust ({reason})" if reason or not encoder.program else encoder.program.kernel
        except Unsupported as error:
            kernel = f"none, so Rust ({error})"
        return Explanation(
            engine.name, kernel, tally.kernel_rows, tally.rust_rows.total(), dict(tally.rust_rows)
        )

    @property
    def needs_spaced_kmers(self) -> bool:
        """Whether the text must be spaced k-mers, so that raw sequence is one unknown token."""
        return not self._overlap and bool(spaced_kmer_size(self.__dict__["_tokenizer"]))

    @property
    def complement_map(self) -> dict[int, int] | None:
        """For a vocabulary of single bases, from each id to that of its complement. Otherwise None."""
        vocab = self.get_vocab()
        if any(len(token) > 1 and set(token.upper()) <= set("ACGT") for token in vocab):
            return None
        paired = {t: t.translate(COMPLEMENTS) if len(t) == 1 and t not in "Uu" else t for t in vocab}
        return dict(sorted((id, vocab.get(paired[token], id)) for token, id in vocab.items()))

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

    def train_new_from_iterator(self, *args: Any, **kwargs: Any) -> Self:
        """Train a tokenizer like this one, with the stock method's arguments and result."""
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
