"""`DNATokenizerFast`. Its methods document the API, and leave the work to the modules beside this one."""

import contextlib
import functools
import inspect
import itertools
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from transformers import BatchEncoding
from transformers import PreTrainedTokenizerFast as Stock

from hf_dnatok.core.containers import holds_records
from hf_dnatok.core.decoding import FEW_IDS
from hf_dnatok.core.flat import flatten_integers, to_numpy
from hf_dnatok.core.sequence import HAS_T, HAS_U
from hf_dnatok.core.vocabulary import RNA
from hf_dnatok.engines.devices import resolve_device
from hf_dnatok.errors import UnknownClass, Unsupported
from hf_dnatok.hf import (
    calls,
    chat,
    checkpoint,
    conversion,
    flat_calls,
    ids,
    loading,
    python_classes,
    transformers_internals,
)
from hf_dnatok.hf.arguments import (
    AUTO_TAGS,
    CALL_OPTIONS,
    DEVICE_OPTIONS,
    LOAD_OPTIONS,
    reject_misspelt,
    with_strategies,
)
from hf_dnatok.hf.backend import Backend
from hf_dnatok.hf.batch_encoding import LazyEncodings
from hf_dnatok.hf.conversion import class_settings
from hf_dnatok.hf.transformers_internals import V5
from hf_dnatok.passes.outputs import IDS, TOKEN_MASK
from hf_dnatok.runtime.threads import imported

Ids = list[int]

# The other stock methods that read the backend. They get it on loan, so that it does not count as fetched.
READERS = ("get_vocab", "convert_tokens_to_string", "_convert_id_to_token", "_encode_without_added_tokens")


def _take_load_options(kwargs: dict[str, Any], *, strict: bool) -> dict[str, Any]:
    """Take this package's options out of `kwargs`. Unless `strict`, a subclass may know the others."""
    if strict:
        reject_misspelt(kwargs, LOAD_OPTIONS)
    return {name: kwargs.pop(name) for name in LOAD_OPTIONS if name in kwargs}


def _with_loan(method: Any) -> Any:
    @functools.wraps(method)
    def lent(self: Any, *args: Any, **kwargs: Any) -> Any:
        with self._backend.lend():
            return method(self, *args, **kwargs)

    return lent


def _extend_stock(cls: Any) -> Any:
    """Give overrides the stock signature, and the stock docstring ahead of their own. Wrap the `READERS`."""
    for name, member in vars(cls).items():
        if (name == "__call__" or name[0] != "_") and hasattr(Stock, name):
            member, theirs = getattr(member, "__func__", member), inspect.getdoc(getattr(Stock, name))
            ours = inspect.cleandoc(member.__doc__ or "")
            member.__doc__ = f"{theirs}\n\nIn hf_dnatok:\n\n{ours}" if ours and theirs else ours or theirs
    for name in ("__call__", "encode", "apply_chat_template", "pad", "decode", "batch_decode"):
        getattr(cls, name).__signature__ = inspect.signature(getattr(Stock, name))
    for name in filter(functools.partial(hasattr, Stock), READERS):
        setattr(cls, name, _with_loan(getattr(Stock, name)))
    return cls


@_extend_stock
class DNATokenizerFast(Stock):
    """A `PreTrainedTokenizerFast` that gives the same results from lookup-table and BPE kernels.

    The constructor, `from_pretrained` and `from_tokenizer` take the stock arguments, and these.

    Args:
        device: "cpu", "cuda", "cuda:N" or "auto". On a GPU, "pt" output is made there and stays there.
        gpu_threshold: The bytes of text from which a batch goes to that GPU. By default it is measured.
        validate: The share of rows to check against Rust, or True for all. A difference raises.
        raw_sequence: Take strings as sequence too: in any case, as DNA or RNA, and not cut or spaced.
        molecule: "dna", "rna", "protein" or "text", where the vocabulary does not show what that sequence is.
        kmers: "adjacent" or "overlapping", where the vocabulary does not show how to cut it.
        uppercase: Upper-case a to z first, for soft-masked sequence.
        overlapping_kmers: The same as `kmers="overlapping"`.

    Example:
        >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL, raw_sequence=True)
        >>> tok("augGCC") == tok("ATGGCC")
        True
    """

    _backend: Backend
    _device: str
    _gpu_threshold: float | None
    _validate: float
    _subclassed = False  # if so, every call goes through the stock methods, whose hooks it may override

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._subclassed = True

    # Loading and saving

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = _take_load_options(kwargs, strict=True)
        conversion.adopt(self, loading.construct(args, class_settings(type(self)) | kwargs), **options)

    @classmethod
    def from_pretrained(
        cls,
        pretrained_model_name_or_path: str | os.PathLike,
        *inputs: Any,
        trust_remote_code: bool | None = None,
        **kwargs: Any,
    ) -> Self:
        """It also takes the options of `DNATokenizerFast`, and needs none of the checkpoint's own code.

        With `trust_remote_code`, that code is run too, and a difference on probes is a `MismatchError`.
        A class that only adds a constructor to the stock one then loads without being one of our families.

        Example:
            >>> hf_dnatok.DNATokenizerFast.from_pretrained(MODEL, device="cpu").is_fast
            True
        """
        name = os.fspath(pretrained_model_name_or_path)
        options = _take_load_options(kwargs, strict=False)
        kwargs = {
            key: value for key, value in kwargs.items() if key not in transformers_internals.AUTO_OPTIONS
        }
        code_options = {"code_revision": kwargs.pop("code_revision")} if "code_revision" in kwargs else {}
        try:
            stock, own = loading.load(name, dict(kwargs)), None
        except UnknownClass:
            own = loading.load_own_code(name, kwargs | code_options) if trust_remote_code else None
            if not loading.only_constructs(own):
                raise
            stock = conversion.stock_copy(own)
        if cls is DNATokenizerFast:  # only now is it known that `kmer`, say, is the family's own setting
            settings = getattr(python_classes.family_of(stock), "settings", ())
            reject_misspelt(kwargs.keys() - settings, LOAD_OPTIONS)
        if trust_remote_code and own is None:
            own = loading.load_own_code(name, kwargs | code_options)
        if own is not None:
            conversion.compare(DNATokenizerFast._from_stock(conversion.stock_copy(stock), {}), own)
        return cls._from_stock(stock, options, *inputs, **checkpoint.without_hub_options(kwargs))

    @classmethod
    def from_tokenizer(cls, stock: Any, **options: Any) -> Self:
        """Make a fast copy of a loaded tokenizer.

        Args:
            stock: Any fast tokenizer, or a Python one of a known family. It is left as it is.
            options: Those of `DNATokenizerFast`.

        Returns:
            A tokenizer that gives the same ids.

        Example:
            >>> from transformers import AutoTokenizer
            >>> stock = AutoTokenizer.from_pretrained(MODEL)
            >>> hf_dnatok.DNATokenizerFast.from_tokenizer(stock)("GATTACA") == stock("GATTACA")
            True
        """
        kwargs, options = options, _take_load_options(options, strict=cls is DNATokenizerFast)
        if kwargs and cls is DNATokenizerFast:
            raise TypeError(f"from_tokenizer() got an unexpected keyword argument {min(kwargs)!r}")
        if isinstance(stock, DNATokenizerFast):
            options = stock._device_options() | options
        fast = conversion.stock_copy(stock) if isinstance(stock, Stock) else loading.from_python(stock)
        if not (stock.is_fast and type(stock).__module__.startswith(("transformers.", "hf_dnatok."))):
            # Its class may override anything.
            conversion.compare(DNATokenizerFast._from_stock(conversion.stock_copy(fast), {}), stock)
        return cls._from_stock(fast, options, **kwargs)

    @classmethod
    def _from_stock(cls, stock: Any, options: dict[str, Any], /, *inputs: Any, **kwargs: Any) -> Self:
        """Take over the state of `stock`. A subclass's constructor gets it, with the user's arguments."""
        if cls is DNATokenizerFast:
            return conversion.adopt(cls.__new__(cls), stock, **options)
        state = class_settings(stock) | class_settings(cls) | loading.arguments_of(stock)
        self = cls(*inputs, **state | kwargs | options)
        other_tokens = (len(self), self.special_tokens_map) != (len(stock), stock.special_tokens_map)
        if other_tokens and (family := python_classes.family_of(self)):
            with self._backend.lend(to_edit=True):
                python_classes.follow_all(self, family)
        return self

    def _device_options(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in DEVICE_OPTIONS}

    def train_new_from_iterator(self, text_iterator: Any, *args: Any, **kwargs: Any) -> Self:
        """BPE is trained by this package's trainer, which gives the same result in less time and memory."""
        if getattr(python_classes.family_of(self), "has_rule", False):
            raise ValueError("this tokenizer's k-mers are fixed, so it cannot be trained")
        if self._backend.preparation.overlap:  # the one preparation that is not a step of the backend
            text_iterator = map(calls.text_encoder(self).reference.cut_kmers, text_iterator)
        trained = imported("hf_dnatok.training").train_like(
            conversion.stock_copy(self, deep=False), text_iterator, *args, **kwargs
        )
        trained.init_kwargs.pop(python_classes.VOCAB_SIZE_KEY, None)
        if family := python_classes.family_of(trained):
            python_classes.read_switches(trained, family, {})
        return self._from_stock(trained, self._device_options())

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoTokenizer") -> None:
        """This does nothing, since the stock method would have later saves copy this package's source."""

    def _save_pretrained(self, folder: Any = None, file_names: Any = (), *args: Any, **kwargs: Any) -> Any:
        with self._backend.lend():
            files = super()._save_pretrained(
                kwargs.pop("save_directory", folder), file_names, *args, **kwargs
            )
        return (*files, checkpoint.finish_folder(self, files, self._backend.preparation))

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        """The files are those that the model's own tokenizer uses."""
        with self._backend.lend():
            return checkpoint.save_vocabulary(self, save_directory, filename_prefix)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"deprecation_warnings": {}}  # calls add to those

    # Encoding

    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
        """A string is text. A record, a window or a Biopython `Seq` is sequence, and is prepared first.

        Args:
            reverse_complement: Encode the other strand: True, or a bool for each row.
            trim_to_kmers: Drop the bases that do not fill a k-mer, on the "left" or the "right".
            return_base_to_token: Add the index of each character's token, or -1 if it has none.
            return_soft_mask: Add the share of each token's characters that are lower case.
            return_token_mask: For Carbon, add the number of bases in each token, with -1 for text.
            auto_dna_tags: For Carbon, whether DNA is tagged automatically, in place of the attribute.

        Example:
            >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
            >>> tok("AACG", reverse_complement=True) == tok("CGTT")
            True
        """
        # A plain call skips the stock method, which can cost more than the work.
        single = type(text) is str
        strings = type(text) is list and text and type(text[0]) is str
        plain = single or (strings and not kwargs.get("is_split_into_words"))
        pair = args[0] if single and len(args) == 1 and type(args[0]) is str else None
        if (
            plain
            and (pair is not None or not args)
            and not self._subclassed
            and kwargs.keys() <= CALL_OPTIONS
        ):
            return calls.call(self, text, pair, not (single or V5), with_strategies(self, kwargs))
        if len(args) < 2 and holds_records(text):  # which the stock method would refuse, or take for pairs
            pair = args[0] if args else kwargs.pop("text_pair", None)
            return calls.call(self, text, pair, False, with_strategies(self, kwargs))
        return super().__call__(text, *args, **kwargs)

    def encode(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        """With `return_token_mask`, it returns the ids and that mask, as Carbon's class does."""
        if kwargs.get("return_token_mask"):
            batch = self(text, **dict(zip(("text_pair", "add_special_tokens"), args, strict=False)), **kwargs)
            return batch[IDS], batch[TOKEN_MASK]
        return super().encode(text, *args, **kwargs)

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> BatchEncoding:
        return calls.call(self, text, text_pair, False, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, **options: Any) -> BatchEncoding:
        if self._backend.loan.rust is not None:  # 4.57's own `_encode_plus` has this call, and goes on here
            return super()._batch_encode_plus(batch_text_or_text_pairs, **options)
        return calls.call(self, batch_text_or_text_pairs, None, True, options)

    if V5:

        def encode_plus(self, text: Any, text_pair: Any = None, *args: Any, **kwargs: Any) -> BatchEncoding:
            """Call the tokenizer on one text or pair, as transformers 4 did."""
            return self(text, text_pair, *(None, None, *args) * bool(args), **kwargs)

        def batch_encode_plus(
            self, batch_text_or_text_pairs: Any, *args: Any, **kwargs: Any
        ) -> BatchEncoding:
            """Call the tokenizer on a batch of texts or pairs, as transformers 4 did."""
            return self(batch_text_or_text_pairs, *(None, None, None, *args) * bool(args), **kwargs)

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: Any
    ) -> list[str]:
        if kwargs or self._subclassed or type(text) is not str:
            return super().tokenize(text, pair, add_special_tokens, **kwargs)
        batch = calls.call(self, text, pair, False, {"add_special_tokens": add_special_tokens})
        encodings = batch.encodings
        if encodings is None or (type(encodings) is LazyEncodings and encodings.reference.added_are_verbatim):
            return self.convert_ids_to_tokens(batch[IDS])
        return batch.tokens()

    def encode_flat(
        self,
        sequences: Any,
        add_special_tokens: bool = True,
        *,
        offsets: Any = None,
        reverse_complement: Any = False,
        return_tensors: str | None = None,
    ) -> flat_calls.FlatEncoding:
        """Encode rows end to end, with no padding and no Python object for a row or a token.

        Args:
            sequences: Text, as a string, strings, an Arrow array, or bytes in a buffer or in a NumPy, CuPy or
                torch array. Or sequence, as one or more records, windows or `Seq` objects.
            add_special_tokens: Whether each row gets the model's special tokens.
            offsets: Where to cut bytes into rows. Without it they are one row, or one for each line of a
                matrix.
            reverse_complement: Encode the other strand: True, or a bool for each row.
            return_tensors: "np", or "pt" for tensors on the tokenizer's device. By default, input on a GPU
                gives output there, and any other gives NumPy.

        Returns:
            `ids` (int32), and `row_offsets` (int64), which has where each row starts and the last one ends.

        Example:
            >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
            >>> ids, row_offsets = tok.encode_flat(["GATTACA", "ACGT"])
            >>> ids[row_offsets[1] : row_offsets[2]].tolist() == tok.encode("ACGT")
            True
        """
        options = {"add_special_tokens": bool(add_special_tokens), "reverse_complement": reverse_complement}
        return flat_calls.encode_flat(self, sequences, offsets, return_tensors, **options)

    def encode_windows(
        self,
        sequences: Any,
        max_length: int,
        *,
        stride: int = 0,
        add_special_tokens: bool = True,
        reverse_complement: Any = False,
        return_base_to_token: bool = False,
    ) -> flat_calls.Windows | flat_calls.MappedWindows:
        """Encode each row whole, and cut it into windows. Nothing is dropped, and an empty row gives one.

        Args:
            sequences: As for `encode_flat`.
            max_length: The most ids in a window, special tokens included.
            stride: How many tokens neighbouring windows share.
            add_special_tokens: Whether each window gets the model's special tokens.
            reverse_complement: Encode the other strand: True, or a bool for each row.
            return_base_to_token: Add `base_to_token`, each base's index in `ids` from the window where it has
                most context, or -1. Those of row `r` start at `base_offsets[r]`.

        Returns:
            `ids` and `row_offsets` as from `encode_flat`, and for each window its source in `rows` and the
            bases that it covers in `starts` and `ends`. Positions are on the sequence as it was given.

        Example:
            >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
            >>> windows = tok.encode_windows("GATTACA" * 100, max_length=32)
            >>> int(windows.starts[0]), int(windows.ends[-1])
            (0, 700)
        """
        options = {"add_special_tokens": bool(add_special_tokens), "reverse_complement": reverse_complement}
        return flat_calls.encode_windows(self, sequences, max_length, stride, return_base_to_token, **options)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """Assistant masks come from the kernels' offsets."""
        if AUTO_TAGS in kwargs:
            kwargs["tokenizer_kwargs"] = (kwargs.get("tokenizer_kwargs") or {}) | {
                AUTO_TAGS: kwargs.pop(AUTO_TAGS)
            }
        if kwargs.get("return_assistant_tokens_mask"):
            by_markers = "tail" in vars(self) and AUTO_TAGS in vars(self)
            return (chat.with_marked_turns if by_markers else chat.with_assistant_masks)(
                self, *args, **kwargs
            )
        return super().apply_chat_template(*args, **kwargs)

    def explain(self) -> calls.Explanation:
        """Say what does the work. This waits until the kernels are ready.

        Returns:
            The `engine` and `kernel` in use, the counts of `kernel_rows`, `early_rows` and `rust_rows`, the
            `reasons` for the last, and any `faults` and `notes`.

        Example:
            >>> hf_dnatok.DNATokenizerFast.from_pretrained(MODEL).explain().engine
            'cpu'
        """
        return calls.explain(self)

    @property
    def device(self) -> str:
        """Where "pt" output is made in this process: "cpu" or "cuda:N".

        Example:
            >>> hf_dnatok.DNATokenizerFast.from_pretrained(MODEL).device
            'cpu'
        """
        return resolve_device(self._device)

    # Sequence

    @property
    def needs_spaced_kmers(self) -> bool:
        """Whether text must be spaced k-mers, so that unbroken sequence in a string is one unknown token.

        Example:
            >>> hf_dnatok.DNATokenizerFast.from_pretrained(MODEL).needs_spaced_kmers
            False
        """
        reference = calls.text_encoder(self).reference
        return (
            not reference.overlap and reference.vocabulary.needs_spaces and reference.vocabulary.word_size > 1
        )

    def base_token_ids(self, molecule: str | None = None) -> list[int]:
        """Return the ids that are wholly bases, to which sampling can be limited.

        Args:
            molecule: As at loading. A vocabulary that has both T and U gives DNA, unless this is "rna".

        Returns:
            The ids that can stand in the middle of a sequence, in order. None is special or holds an N. For
            a protein, they are the 20 standard amino acids.

        Example:
            >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained("arcinstitute/evo2_7b")
            >>> tok.convert_ids_to_tokens(tok.base_token_ids())
            ['A', 'C', 'G', 'T']
        """
        encoder = calls.sequence_encoder(self, molecule=molecule)
        return encoder.base_ids(HAS_U if encoder.vocabulary.molecule == RNA else HAS_T).tolist()

    @property
    def complement_map(self) -> dict[int, int] | None:
        """A dict from each id to that of its complement, or None unless the tokens are single bases.

        Example:
            >>> hf_dnatok.DNATokenizerFast.from_pretrained("arcinstitute/evo2_7b").complement_map[ord("A")]
            84
        """
        reference = calls.text_encoder(self).reference
        return reference.strands.complement_ids(reference.vocab)

    def decode_sequence(self, ids: Any, *, kmers: str | None = None, token_mask: Any = None) -> Any:
        """Turn ids back into bases or residues.

        Args:
            ids: One row or a batch, as lists, arrays or tensors.
            kmers: As at loading, where the vocabulary and the tokenizer leave that open.
            token_mask: For Carbon, the mask that came with the ids, or 6 if no 6-mer was filled up, as in
                generation. Without it, a last 6-mer that ends in A is an error, since that may be filling.

        Returns:
            A string, or a list of them, in upper case and with no special token, space or start mark.
            Overlapping k-mers are merged. An unknown or gap token is one N, or in a protein one X.

        Example:
            >>> tok = hf_dnatok.DNATokenizerFast.from_pretrained(MODEL)
            >>> tok.decode_sequence(tok.encode("GATTACA"))
            'GATTACA'
        """
        rows = ids.tolist() if getattr(ids, "ndim", None) == 0 else ids
        rows = [rows] if isinstance(rows, int) else rows
        single = not any(hasattr(row, "__len__") and getattr(row, "ndim", 1) for row in rows[:1])
        mask = transformers_internals.special_token(self, "mask_token")
        mask_id = None if mask is None else self.convert_tokens_to_ids(mask)
        masks = [token_mask] if single and np.ndim(to_numpy(token_mask)) else token_mask
        texts = calls.sequence_encoder(self, kmers).decode([rows] if single else rows, mask_id, masks)
        return texts[0] if single else texts

    # Ids

    def pad(self, encoded_inputs: Any, *args: Any, **kwargs: Any) -> BatchEncoding:
        """`soft_mask`, `token_mask` and `base_to_token` are padded too. Tensors are made on the host."""
        return ids.pad(
            self, encoded_inputs, ids.PAD_DEFAULTS | dict(zip(ids.PAD_DEFAULTS, args, strict=False)) | kwargs
        )

    def build_inputs_with_special_tokens(self, token_ids_0: Ids, token_ids_1: Ids | None = None) -> Ids:
        """Return the ids of a text or a pair with the special tokens that a call would add."""
        parts = self._backend.encoder().reference.template(token_ids_1 is not None, True).parts[:, 0].tolist()
        rows = (token_ids_0, token_ids_1 or [])
        return [id for part in parts for id in ([part] if part >= 0 else rows[~part])]

    def get_special_tokens_mask(
        self, token_ids_0: Ids, token_ids_1: Ids | None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        """It also takes ids that have no special tokens yet, as the Python classes do."""
        if not already_has_special_tokens:
            blanks = [None if row is None else [-1] * len(row) for row in (token_ids_0, token_ids_1)]
            return [int(id >= 0) for id in self.build_inputs_with_special_tokens(blanks[0] or [], blanks[1])]
        with contextlib.suppress(Unsupported):
            if (
                token_ids_1 is None
                and len(token_ids_0) > FEW_IDS
                and None not in (special := self.all_special_ids)
            ):
                return (
                    np.isin(flatten_integers([token_ids_0]).values, special, kind="sort")
                    .view(np.int8)
                    .tolist()
                )
        return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)

    _decode = ids.decode_list

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any) -> Any:
        if not (args or self._subclassed):
            if ids.length_of(token_ids) > FEW_IDS:
                with contextlib.suppress(Unsupported):
                    return ids.decode_rows(self, [token_ids], skip_special_tokens, **kwargs)[0]
            row = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
            if type(row) is int or (type(row) is list and row and type(row[0]) is int):
                return self._decode(row, skip_special_tokens, **kwargs)
        return super().decode(token_ids, skip_special_tokens, *args, **kwargs)

    def batch_decode(
        self, sequences: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        with contextlib.suppress(Unsupported):
            if not args:
                return ids.decode_rows(self, sequences, skip_special_tokens, **kwargs)
        return super().batch_decode(sequences, skip_special_tokens, *args, **kwargs)

    # The backend. `backend_tokenizer` and `decoder` reach it through `_tokenizer`.

    @property
    def _tokenizer(self) -> Any:
        return self._backend.fetch()

    @_tokenizer.setter
    def _tokenizer(self, rust: Any) -> None:
        old, self._backend = self._backend, Backend(rust, self._backend.preparation, fetched=True)
        self._backend.tally = old.tally

    def __len__(self) -> int:
        return self._backend.rust.get_vocab_size(True)

    @property
    def vocab_size(self) -> int:
        return self.init_kwargs.get(python_classes.VOCAB_SIZE_KEY) or self._backend.rust.get_vocab_size(False)

    @property
    def added_tokens_decoder(self) -> dict[int, Any]:
        return self._backend.rust.get_added_tokens_decoder()

    _added_tokens_decoder = added_tokens_decoder  # the stock class has this alias, bound to its own property

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        if self._backend.preparation.raw and AUTO_TAGS in vars(self):  # Carbon's tags are not in the backend
            return calls.text_encoder(self).reference.template(pair, True).added
        return self._backend.rust.num_special_tokens_to_add(pair)

    def _convert_token_to_id_with_added_voc(self, token: str) -> int:
        # A 6-mer of Carbon's that is also a token of text stands for the DNA, as in its class.
        id = vars(self).get("dna_token_to_id", {}).get(token) or self._backend.rust.token_to_id(token)
        return self.unk_token_id if id is None and token != self.unk_token else id

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        token_of, dna = self._backend.rust.id_to_token, vars(self).get("dna_id_to_token")
        if isinstance(ids, int):
            return dna[ids] if dna and ids in dna else token_of(ids)
        numbers: Iterable[int] = map(int, ids.tolist() if getattr(ids, "ndim", 0) == 1 else ids)
        if skip_special_tokens:
            numbers = itertools.filterfalse(set(self.all_special_ids).__contains__, numbers)
        return [dna.get(id) or token_of(id) for id in numbers] if dna else list(map(token_of, numbers))

    # Edits. A family does what its Python class would.

    def __setattr__(self, name: str, value: Any) -> None:
        family = python_classes.family_of(self)
        if family and name in family.settings:
            python_classes.refuse_change(name, vars(self).get(name), value)
        if family and name.endswith(("_token", "_token_id")):
            with self._backend.lend(to_edit=True), python_classes.following(self, family):
                super().__setattr__(name, value)
        else:
            super().__setattr__(name, value)

    def _add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        with self._backend.lend(to_edit=True):
            if family := python_classes.family_of(self):
                return python_classes.add_tokens(self, family, new_tokens, special_tokens)
            return super()._add_tokens(new_tokens, special_tokens)

    if V5:

        def update_post_processor(self) -> None:
            """A family that is a Python class keeps its own template."""
            if not python_classes.family_of(self):
                with self._backend.lend(to_edit=True):
                    super().update_post_processor()


transformers_internals.register(DNATokenizerFast)
