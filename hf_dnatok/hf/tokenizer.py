"""`DNATokenizerFast`: how it is made and saved."""

import copy
import os
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

from hf_dnatok.families.published import overlaps
from hf_dnatok.hf import following, loading, original, registration, saving
from hf_dnatok.hf.arguments import LOAD_OPTIONS, reject_misspelt
from hf_dnatok.hf.checkpoint import without_hub_options
from hf_dnatok.hf.editing import EditingMethods
from hf_dnatok.hf.ids import IdMethods
from hf_dnatok.hf.sequence import SequenceMethods
from hf_dnatok.runtime.threads import imported

_CLASS_SETTINGS = ("padding_side", "truncation_side", "model_input_names")


def _own_options(kwargs: dict[str, Any], *, strict: bool) -> dict[str, Any]:
    """Take the options of this package out of `kwargs`. Unless `strict`, a subclass may know the others."""
    if strict:
        reject_misspelt(kwargs, LOAD_OPTIONS)
    return {name: kwargs.pop(name) for name in LOAD_OPTIONS if name in kwargs}


def _preparation(source: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(source).items() if name in ("_respell", "_cut", "_overlap")}


def _settings(source: Any) -> dict[str, Any]:
    """The settings in which a tokenizer, or its class, departs from the stock class."""
    values = {name: getattr(source, name) for name in _CLASS_SETTINGS}
    return {name: value for name, value in values.items() if value != getattr(PreTrainedTokenizerFast, name)}


class DNATokenizerFast(EditingMethods, SequenceMethods, IdMethods):
    """A `PreTrainedTokenizerFast` that gives the same results from lookup-table and BPE kernels.

    Beside the stock arguments, each way of making one takes these:

    - `device`: "cpu", "cuda", "cuda:N" or "auto". On a GPU, "pt" output is made there and stays there.
    - `gpu_threshold`: the bytes of text from which a batch goes to that GPU.
    - `validate`: the share of rows to check against Rust, or True for all. A difference raises.
    - `raw_sequence`: take sequence as files hold it, in any case, as DNA or RNA, and not cut or spaced.
    - `kmers`: "adjacent" or "overlapping", where the vocabulary does not show how to cut raw sequence.
    - `uppercase`: upper-case a to z first, for soft-masked sequence.
    - `overlapping_kmers`: cut raw sequence into the overlapping k-mers of a vocabulary like DNABERT-1's.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = _own_options(kwargs, strict=True)
        self._adopt(vars(loading.construct(args, _settings(type(self)) | kwargs)), **options)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike,
        *inputs: Any,
        trust_remote_code: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """Load a hub name or folder. With `trust_remote_code`, its own code is run and compared."""
        name = os.fspath(pretrained_model_name_or_path)
        options = _own_options(kwargs, strict=cls is DNATokenizerFast)
        for auto_option in ("_from_auto", "_commit_hash", "use_fast"):
            kwargs.pop(auto_option, None)
        code_options = {"code_revision": kwargs.pop("code_revision")} if "code_revision" in kwargs else {}
        stock = loading.load(name, dict(kwargs))
        if trust_remote_code and (own := loading.load_own_code(name, kwargs | code_options)) is not None:
            _compare(stock, own)
        return cls._from_stock(stock, options, inputs, without_hub_options(kwargs))

    @classmethod
    def from_tokenizer(cls, stock: Any, **options: Any) -> Self:
        """A fast copy of a loaded tokenizer, which is left as it is."""
        kwargs, options = options, _own_options(options, strict=cls is DNATokenizerFast)
        if isinstance(stock, DNATokenizerFast):
            options = stock._options() | options
        if isinstance(stock, PreTrainedTokenizerFast):
            twin = object.__new__(PreTrainedTokenizerFast)
            vars(twin).update(copy.deepcopy(vars(stock)))
        else:
            twin = loading.from_python(stock)
        if not (stock.is_fast and type(stock).__module__.startswith(("transformers.", "hf_dnatok."))):
            _compare(twin, stock)  # since it may override anything
        if kwargs and cls is DNATokenizerFast:
            raise TypeError(f"from_tokenizer() got an unexpected keyword argument {min(kwargs)!r}")
        return cls._from_stock(twin, options, (), kwargs)

    @classmethod
    def _from_stock(
        cls, stock: Any, options: dict[str, Any], inputs: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Self:
        """Take over the state of `stock`. A subclass's constructor gets it, with the user's arguments."""
        if cls is DNATokenizerFast:
            return cls.__new__(cls)._adopt(vars(stock), **options)
        state = _settings(stock) | _settings(cls) | loading.arguments_of(stock)
        self = cls.__new__(cls)
        self.__dict__.update(_preparation(stock))
        cls.__init__(self, *inputs, **state | kwargs | options)
        other_tokens = (len(self), self.special_tokens_map) != (len(stock), stock.special_tokens_map)
        if other_tokens and (family := following.family_of(self)):
            following.follow_all(self, family)
        return self

    def _adopt(self, attributes: dict[str, Any], **options: Any) -> Self:
        self.__dict__.update(attributes)
        self._configure(**{name: options.pop(name) for name in self._options() if name in options})
        cuts_itself = overlaps(self.init_kwargs.get(following.FAMILY_KEY), self.init_kwargs)
        if cuts_itself and not options.get("kmers"):
            options.setdefault("overlapping_kmers", True)
        self._prepare(**options)
        if cuts_itself and not self._overlap:
            del self.init_kwargs["nmers"]  # or copies and saved folders would cut them again
        return self

    def train_new_from_iterator(self, text_iterator: Any, *args: Any, **kwargs: Any) -> Self:
        """Train a tokenizer like this one, with the stock method's arguments and result."""
        if self._overlap:  # the one preparation that is not a step of the backend
            text_iterator = map(self._encoder().reference.prepare, text_iterator)
        trained = imported("hf_dnatok.training").train_like(
            self._stock_twin(), text_iterator, *args, **kwargs
        )
        vars(trained).update(_preparation(self))
        trained.init_kwargs.pop(following.VOCAB_SIZE_KEY, None)
        if family := following.family_of(trained):
            following.read_switches(trained, family, {})
        return self._from_stock(trained, self._options(), (), {})

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """Does nothing: the stock method would have later saves copy this package's source."""

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], *args: Any, **kwargs: Any
    ) -> tuple[str, ...]:
        files = self._stock_twin()._save_pretrained(save_directory, file_names, *args, **kwargs)
        return (*files, saving.finish_folder(self, file_names[0]))

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        """Write the vocabulary in the files that the model's own tokenizer uses."""
        return saving.save_vocabulary(self, save_directory, filename_prefix)


def _compare(stock: Any, own: Any) -> None:
    original.compare(DNATokenizerFast._from_stock(copy.deepcopy(stock), {}, (), {}), own)


registration.register(DNATokenizerFast)
