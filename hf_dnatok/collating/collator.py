"""`DNACollator`: its options, and the order of its steps."""

import numbers
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.collating import tokenized
from hf_dnatok.collating.items import KEEP_COLUMNS, Items, joined
from hf_dnatok.collating.labels import LABELS, lengths_of, one_for_each, sizes_of, stacked, token_labels
from hf_dnatok.collating.planes import LOSS_WEIGHT, Planes, packed, padded, rounded_up
from hf_dnatok.collating.seeds import group_rank, next_keys
from hf_dnatok.collating.targets import Masking, Targets, mask
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.errors import Unsupported
from hf_dnatok.hf.arguments import read_request
from hf_dnatok.hf.batches import batch_encoding
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import DRAW_BITS, draw
from hf_dnatok.passes.outputs import ATTENTION, IDS, OFFSETS, SOFT_MASK, TYPES

_CHOICES = {
    "task": ("mlm", "causal", None),
    "padding": (True, "longest", "max_length", False, "do_not_pad"),
    "truncation": (None, True, "longest_first", "only_first", False, "do_not_truncate"),
    "padding_side": (None, "left", "right"),
    "return_tensors": ("pt", "np"),
    "kmers": (None, "adjacent", "overlapping"),
    "trim_to_kmers": (None, "left", "right"),
    "base_labels": (None, True, False),
}
_SHARES = ("reverse_complement", "mlm_probability", "mask_replace_prob", "random_replace_prob")
_LEAST = {"max_length": 1, "pad_to_multiple_of": 1, "span": 1, "position_ids_start": 0, "rank": 0}
_MOST = 2**31 - 1  # of those. A larger `model_max_length` is how transformers says that there is none.


@dataclass(eq=False)
class DNACollator:
    """Makes a batch of host tensors from sequences, records, windows, dicts or rows of ids.

    Sequence is prepared for the model, as with `raw_sequence=True`. `task` decides the `labels`: "mlm" hides
    tokens that are wholly bases, "causal" gives the unshifted ids, and None carries the items' own, for each
    row or each base. Draws come from torch's generator. docs/collator.md has each option.
    """

    tokenizer: DNATokenizerFast = field(repr=False)
    task: str | None = None
    _: KW_ONLY
    max_length: int | None = None
    truncation: bool | str | None = None
    padding: bool | str = True
    pad_to_multiple_of: int | None = None
    padding_side: str | None = None
    add_special_tokens: bool = True
    return_attention_mask: bool | None = None
    return_token_type_ids: bool | None = None
    return_tensors: str = "pt"
    column: str | None = None
    kmers: str | None = None
    trim_to_kmers: str | None = None
    reverse_complement: float = 0.0
    repeat_weight: float | None = None
    base_labels: bool | None = None
    mlm_probability: float = 0.15
    mask_replace_prob: float = 0.8
    random_replace_prob: float = 0.1
    span: int = 1
    pack: bool = False
    position_ids_start: int = 0
    rank: int | None = None
    _pickled_rank = None  # of the process that sent it to a spawned worker, which is in no group

    def __post_init__(self) -> None:
        if not isinstance(self.tokenizer, DNATokenizerFast):
            raise TypeError(
                f"the tokenizer must be a DNATokenizerFast, not {type(self.tokenizer).__name__}: "
                "DNATokenizerFast.from_tokenizer converts one"
            )
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        for name in _SHARES:
            if not isinstance(value := getattr(self, name), numbers.Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be a chance from 0 to 1, not {value!r}")
        for name, least in _LEAST.items():
            unset = (value := getattr(self, name)) is None and getattr(DNACollator, name) is None
            if not (unset or (isinstance(value, int | np.integer) and least <= value <= _MOST)):
                raise ValueError(f"{name} must be an integer from {least} to {_MOST}, not {value!r}")
        weight = 1 if self.repeat_weight is None else self.repeat_weight
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"repeat_weight must be a number from 0, such as 0.1, not {weight!r}")
        if self.mask_replace_prob + self.random_replace_prob > 1:
            raise ValueError("mask_replace_prob and random_replace_prob must not add up to more than 1")
        if self.pack and self.task != "causal":
            raise ValueError(f'pack=True is for task="causal", not {self.task!r}')
        if self.reverse_complement and self.tokenizer._alphabet().protein:
            raise ValueError("a protein has no reverse complement, and this vocabulary is of amino acids")
        if self.task == "mlm":
            self._mask_id()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if (rank := group_rank()) is None else vars(self) | {"_pickled_rank": rank}

    def __call__(self, items: Any) -> BatchEncoding:
        items = Items(items, self.column)
        strand_key = mask_key = 0
        if self.reverse_complement or self.task == "mlm":
            strand_key, mask_key = next_keys(self.rank, group_rank(), self._pickled_rank)
        planes = (self._read if items.tokenized else self._tokenize)(items, strand_key)
        values = planes.per_token
        if self.task == "mlm":
            targets = Targets.of(self.tokenizer)
            values[IDS], values[LABELS] = mask(
                CPU, values[IDS], planes.bounds, targets, self._masking(), mask_key
            )
        elif self.task == "causal":
            values[LABELS] = Targets.of(self.tokenizer).causal_labels.take(values[IDS])
        if self.repeat_weight is not None:
            weights = values[LOSS_WEIGHT] = values.pop(SOFT_MASK).astype(np.float32, copy=False)
            weights *= np.float32(self.repeat_weight - 1)
            weights += 1
        batch = self._pack(planes) if self.pack else self._pad(planes)
        if self.return_tensors == "pt":
            convert = torch_module().from_numpy
            batch = {
                key: convert(value) if type(value) is np.ndarray else value for key, value in batch.items()
            }
        return batch_encoding(batch, None, 1, False)

    def _tokenize(self, items: Items, key: int) -> Planes:
        tokenizer, texts = self.tokenizer._for_sequence(self.kmers), items.texts()
        limit = self._truncated_to()
        request = read_request(
            tokenizer,
            len(texts),
            False,
            add_special_tokens=bool(self.add_special_tokens),
            truncation_strategy="longest_first" if limit else "do_not_truncate",
            max_length=limit,
            trim_to_kmers=self.trim_to_kmers,
        )
        labels = None if self.task else items.labels()
        per_base = labels is not None and one_for_each(
            sizes_of(labels), lengths_of(texts), self.base_labels, "base"
        )
        wanted = {TYPES: self._wants(TYPES), OFFSETS: per_base, SOFT_MASK: self.repeat_weight is not None}
        request.keys, request.tensors, request.flat = (IDS, *filter(wanted.get, wanted)), "np", True
        if self.reverse_complement and (reverse := self._strands(key, len(texts))).any():
            request.reverse = reverse
        try:
            result = tokenizer._submit(texts, request)[1]
        except Unsupported as error:
            raise ValueError(f"this tokenizer cannot be used in a DNACollator: {error}") from None
        planes = Planes(result.data, result.plan.bounds)
        if per_base:
            offsets = planes.per_token.pop(OFFSETS)
            planes.per_token[LABELS] = token_labels(
                *joined(labels, LABELS, narrow=True), offsets, planes.bounds, request.reverse
            )
        elif labels is not None:
            planes.per_row[LABELS] = stacked(labels)
        return planes

    def _read(self, items: Items, key: int) -> Planes:
        """The steps of `_tokenize`, for rows that have their ids."""
        tokenizer, targets = self.tokenizer, Targets.of(self.tokenizer)
        planes = tokenized.read_ids(items, len(targets.maskable))
        if TYPES in items.keys and self.return_token_type_ids is not False:
            tokenized.add_plane(planes, TYPES, items.get(TYPES))
        elif self._wants(TYPES):
            planes.per_token[TYPES] = np.zeros(planes.bounds[-1], np.int64)
        if self.repeat_weight is not None:
            if SOFT_MASK not in items.keys:
                raise ValueError(
                    f"repeat_weight needs tokenized rows to have a column {SOFT_MASK!r}, which "
                    f"encode --soft-mask and return_soft_mask=True add. {KEEP_COLUMNS}"
                )
            tokenized.add_plane(planes, SOFT_MASK, items.get(SOFT_MASK))
        if not self.task and (labels := items.labels()) is not None:
            if one_for_each(sizes_of(labels), np.diff(planes.bounds), self.base_labels, "token"):
                tokenized.add_plane(planes, LABELS, labels)
            else:
                planes.per_row[LABELS] = stacked(labels)
        tokenized.unpad(planes, tokenizer, items.get(ATTENTION))
        if self.return_attention_mask is False:
            planes.per_token.pop(ATTENTION, None)
        if self.reverse_complement:
            tokenized.flip(planes, tokenizer, targets, self._strands(key, len(planes.bounds) - 1))
        if limit := self._truncated_to():
            tokenized.truncate(planes, tokenizer, limit)
        return planes

    def _strands(self, key: int, rows: int) -> Array:
        return draw(key, np.arange(rows)) < self.reverse_complement * 2**DRAW_BITS

    def _wants(self, key: str) -> bool:
        said = getattr(self, f"return_{key}")
        return key in self.tokenizer.model_input_names if said is None else bool(said)

    def _length(self, option: str) -> int:
        length = self.max_length or self.tokenizer.model_max_length
        if length > _MOST:
            raise ValueError(f"{option} needs max_length, since this tokenizer has no model_max_length")
        if length % (self.pad_to_multiple_of or 1):
            raise ValueError(f"max_length ({length}) must be a multiple of pad_to_multiple_of")
        return int(length)

    def _truncated_to(self) -> int | None:
        by_default = self.max_length and not self.pack
        if self.truncation in (False, "do_not_truncate") or not (self.truncation or by_default):
            return None
        length = self._length("truncation=True")
        added = self.tokenizer._encoder().reference.template(False, bool(self.add_special_tokens)).added
        if length <= added:
            raise ValueError(f"max_length ({length}) must exceed the {added} special tokens")
        return length

    def _mask_id(self) -> int:
        mask_id = self.tokenizer.mask_token_id
        if mask_id is None and self.mask_replace_prob:
            raise ValueError(
                'task="mlm" needs a mask token, and this tokenizer has none: set its mask_token, or add one '
                'with add_special_tokens({"mask_token": "[MASK]"}) and resize the model\'s embeddings'
            )
        return mask_id or 0

    def _masking(self) -> Masking:
        # A base lies in k overlapping k-mers, and is hidden only if they all are.
        run = int(self.span) + max(0, self.tokenizer._for_sequence(self.kmers)._overlap - 1)
        return Masking(
            self.mlm_probability, self.mask_replace_prob, self.random_replace_prob, run, self._mask_id()
        )

    def _pad_id(self) -> int:
        pad_id = self.tokenizer.pad_token_id
        if pad_id is None and self.task != "causal":
            raise ValueError(
                "the rows need padding, and this tokenizer has no pad token: set its pad_token, "
                "or give rows of one length, or a max_length that all of them reach"
            )
        return (self.tokenizer.eos_token_id or 0) if pad_id is None else pad_id

    def _pad(self, planes: Planes) -> dict[str, Any]:
        tokenizer, lengths = self.tokenizer, np.diff(planes.bounds)
        width = longest = max(int(lengths.max()), planes.least_width)
        if self.padding == "max_length" and (width := self._length('padding="max_length"')) < longest:
            raise ValueError(
                f"row {lengths.argmax()} has {longest} tokens, more than the {width} to pad to: "
                "pass truncation=True"
            )
        if self.padding not in (False, "do_not_pad"):
            width = rounded_up(width, self.pad_to_multiple_of)
        elif not planes.least_width and lengths.min() < width:
            raise ValueError(
                f"the rows have from {lengths.min()} to {width} tokens, so they need padding=True"
            )
        if longest > tokenizer.model_max_length:
            tokenizer._eventual_warn_about_too_long_sequence(range(longest), self.max_length, True)
        fills, left = {}, False
        if lengths.min() < width:
            fills = {IDS: self._pad_id(), TYPES: tokenizer.pad_token_type_id}
            # A stand-in for the pad token goes on the right, where no token of a causal model sees it.
            left = (self.padding_side or tokenizer.padding_side) == "left" and tokenizer.pad_token is not None
        return padded(planes, lengths, width, left, fills, self._wants(ATTENTION))

    def _pack(self, planes: Planes) -> dict[str, Any]:
        whole = rounded_up(max(1, int(planes.bounds[-1])), self.pad_to_multiple_of)
        width = self._length("pack=True") if self.max_length else whole
        # With a cache, or an attention mask, transformers' models do not look for the boundaries.
        return packed(planes, width, self._pad_id(), self.position_ids_start) | {"use_cache": False}
