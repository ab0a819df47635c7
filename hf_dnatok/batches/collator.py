"""`DNACollator`: its options, and the order of its steps."""

import numbers
import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from transformers import BatchEncoding

from hf_dnatok.batches import draws, token_rows
from hf_dnatok.batches.items import KEEP_COLUMNS, Items, LabelOptions
from hf_dnatok.batches.objectives import Masking, Targets, drop_repeats, mask
from hf_dnatok.batches.packing import packed, require_whole_segments
from hf_dnatok.batches.trainer_use import LOSS_WEIGHT, TrainerUse, trainer_use
from hf_dnatok.core.flat import FlatBatch, FlatColumn, flatten, rounded_up
from hf_dnatok.core.labels import LABELS, UNPOOLED
from hf_dnatok.core.request import Request, Texts
from hf_dnatok.core.sequence import SequenceEncoder
from hf_dnatok.core.strands import NO_PROTEIN_FLIP
from hf_dnatok.core.tags import NO_FLIP
from hf_dnatok.engines.cpu import CPU
from hf_dnatok.engines.tensors import torch_module
from hf_dnatok.hf.batch_encoding import batch_encoding
from hf_dnatok.hf.calls import call_request, sequence_encoder
from hf_dnatok.hf.tokenizer import DNATokenizerFast
from hf_dnatok.hf.transformers_internals import warn_if_too_long
from hf_dnatok.kernels.derived_outputs import NO_TOKEN
from hf_dnatok.kernels.fields import Array
from hf_dnatok.kernels.masking import IGNORED
from hf_dnatok.passes.outputs import ATTENTION, BASE_TO_TOKEN, IDS, SOFT_MASK, TOKEN_MASK, TYPES

_CHOICES = {
    "task": ("mlm", "causal", None),
    "padding": (True, "longest", "max_length", False, "do_not_pad"),
    "truncation": (None, True, "longest_first", "only_first", False, "do_not_truncate"),
    "padding_side": (None, "left", "right"),
    "return_tensors": ("pt", "np"),
    "kmers": (None, "adjacent", "overlapping"),
    "trim_to_kmers": (None, "left", "right"),
}
_SHARES = (
    "reverse_complement",
    "mlm_probability",
    "mask_replace_prob",
    "random_replace_prob",
    "repeat_probability",
)
_LEAST = {"max_length": 1, "pad_to_multiple_of": 1, "span": 1, "position_ids_start": 0, "rank": 0}
_MOST = 2**31 - 1  # the limit of the options in `_LEAST`. A `model_max_length` above it means no limit.


class _Rows(NamedTuple):
    """A batch before it has its targets and padding."""

    tokens: FlatBatch
    keys: Array  # the seed of each row's random numbers, or None if none is needed
    width: int = 0  # if the items came padded, the width that they had
    bases: FlatBatch | None = None  # with pooling="none", the columns that have a value for each base


@dataclass(eq=False)
class DNACollator:
    """Makes a training batch from sequences, records, windows, dicts or rows of ids.

    Sequence is prepared for the model, as with `raw_sequence=True`.

    Args:
        tokenizer: The model's tokenizer. Later edits of it are followed.
        task: What `labels` are: "mlm" hides tokens that are wholly bases, "causal" gives the unshifted ids,
            and None carries the items' own, for each row or each base.
        max_length: Truncate to this many tokens, on the tokenizer's `truncation_side`.
        truncation: By default, whether `max_length` is given. True alone uses `model_max_length`.
        padding: True pads to the longest row, and "max_length" to that. With False, unequal rows raise.
        pad_to_multiple_of: Round the padded width up to a multiple of this.
        padding_side: "left" or "right", in place of the tokenizer's.
        add_special_tokens: Whether sequences get the model's special tokens. Rows of ids never do.
        return_attention_mask: By default, whether the model takes one.
        return_token_type_ids: By default, whether the model takes them.
        return_token_mask: Add Carbon's `token_mask`, the number of real bases in each token.
        return_tensors: "pt" or "np".
        column: The key of the sequence in a dict. By default `sequence`, `seq`, `sequences` or `text`.
        kmers: "adjacent" or "overlapping", where the vocabulary does not show how its k-mers are cut.
        molecule: "dna", "rna", "protein" or "text", where the vocabulary does not show what the items are.
        trim_to_kmers: Drop the bases that do not fill a k-mer, on the "left" or the "right".
        reverse_complement: The chance that a row is flipped, before truncation.
        repeat_probability: For "mlm" and "causal", the chance that a lower-case token keeps its label.
        repeat_weight: Add `loss_weight` for a loss of your own: 1 for upper case and this for lower case.
        base_labels: Whether labels are one for each base. By default, whether most rows have that many.
        pooling: How those become a token's: "middle", "max" or "mean". By default floats are averaged, and
            classes come from the middle base unless a short feature would vanish. "none" leaves them as they
            are, and adds `base_to_token`.
        vector_labels: What a vector for a whole row is: "bins" along the sequence, which flip with it;
            "multi_hot", which become floats; or "classes". By default, integers must be multi-hot.
        mlm_probability: The chance that a token is chosen to be predicted.
        mask_replace_prob: The share of the chosen tokens that become the mask token.
        random_replace_prob: The share of them that become a random token.
        span: Choose runs of this many tokens.
        pack: For "causal", lay the items end to end in rows of `max_length`, or else in one row.
        position_ids_start: The first position of each packed item.
        seed: An item's mask and strand then depend only on this and on its sequence or ids. By default they
            come from torch's generator.
        rank: The data-parallel rank, if it is not the process's. Ranks make different draws.

    Returns:
        When called on a list of items, a `BatchEncoding` of host tensors under the model's own keys.

    Example:
        >>> collator = hf_dnatok.DNACollator(hf_dnatok.DNATokenizerFast.from_pretrained(MODEL), max_length=4)
        >>> batch = collator([("GATTACAggcttaACCG", 1), ("ACGU", 0)])
        >>> batch["input_ids"].shape, batch["labels"]
        (torch.Size([2, 4]), tensor([1, 0]))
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
    return_token_mask: bool = False
    return_tensors: str = "pt"
    column: str | None = None
    kmers: str | None = None
    molecule: str | None = None
    trim_to_kmers: str | None = None
    reverse_complement: float = 0.0
    repeat_probability: float = 1.0
    repeat_weight: float | None = None
    base_labels: bool | None = None
    pooling: str | None = None
    vector_labels: str | None = None
    mlm_probability: float = 0.15
    mask_replace_prob: float = 0.8
    random_replace_prob: float = 0.1
    span: int = 1
    pack: bool = False
    position_ids_start: int = 0
    seed: int | None = None
    rank: int | None = None
    # A spawned worker has no process group and no Trainer, so pickling records the parent's.
    _pickled_rank = None
    _pickled_use = TrainerUse()

    def __post_init__(self) -> None:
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
        if self.repeat_probability < 1 and not self.task:
            raise ValueError('repeat_probability is for task="mlm" or task="causal"')
        if not isinstance(self.seed, int | np.integer | None):
            raise ValueError(f"seed must be an integer, not {self.seed!r}")
        self._label_options()
        if self.mask_replace_prob + self.random_replace_prob > 1:
            raise ValueError("mask_replace_prob and random_replace_prob must not add up to more than 1")
        if self.pooling and self.task:
            raise ValueError(f"pooling is for the items' own labels, which task={self.task!r} ignores")
        if self.pack and self.task != "causal":
            raise ValueError(f'pack=True is for task="causal", not {self.task!r}')
        encoder = sequence_encoder(self.tokenizer, self.kmers, self.molecule)
        if encoder.vocabulary.protein and self.reverse_complement:
            raise ValueError(NO_PROTEIN_FLIP)
        if self.task == "mlm":
            self._mask_id()

    def __getstate__(self) -> dict[str, Any]:
        known = {"_pickled_rank": draws.group_rank(), "_pickled_use": trainer_use()}
        return vars(self) | {name: value for name, value in known.items() if value is not None}

    def __call__(self, items: Any) -> BatchEncoding:
        items = Items(items, self.column)
        encoder = sequence_encoder(self.tokenizer, self.kmers, self.molecule)
        rows = self._read(items, encoder) if items.tokenized else self._tokenize(items, encoder)
        batch = rows.tokens
        tags = self._find_tags(batch, encoder) if self.task or self.reverse_complement else None
        if self.task:
            self._add_targets(batch, encoder, tags, rows.keys)
        if self._needs_soft_mask:
            self._lighten_repeats(batch, rows.keys)
        data = self._pack(batch) if self.pack else self._pad(rows)
        if self.return_tensors == "pt":
            tensor = torch_module().from_numpy
            data |= {key: tensor(value) for key, value in data.items() if type(value) is np.ndarray}
        return batch_encoding(data)

    def _tokenize(self, items: Items, encoder: SequenceEncoder) -> _Rows:
        """Encode the items' sequences."""
        sequences = items.sequences()
        request, keys = self._request(len(sequences), encoder), self._keys(sequences, len(sequences))
        request.keys += (SOFT_MASK,) * self._needs_soft_mask
        request.tensors, request.flat = "np", True
        if self.reverse_complement and (reverse := draws.strands(keys, self.reverse_complement)).any():
            request.reverse = reverse
        options = self._label_options()
        labels = None if self.task else items.labels(sequences, options)
        options.flip_bins(labels, request.reverse)
        unpooled = self.pooling == UNPOOLED
        request.keys += (BASE_TO_TOKEN,) * unpooled
        if isinstance(labels, FlatColumn):
            request.labels, request.pooling = {LABELS: labels}, self.pooling
        result = encoder.encode(sequences, request)
        batch, bases = result.flat_batch(), None
        batch.per_row = {LABELS: labels} if isinstance(labels, np.ndarray) else {}
        if unpooled:
            bases = FlatBatch({BASE_TO_TOKEN: result.data[BASE_TO_TOKEN]}, result.plan.base_bounds)
        if result.labels:
            (batch if bases is None else bases).per_token[LABELS] = result.labels[LABELS].values
        return _Rows(batch, keys, bases=bases)

    def _read(self, items: Items, encoder: SequenceEncoder) -> _Rows:
        """Read rows that already have ids, and flip and truncate them as `_tokenize` would."""
        if self.pooling:
            raise ValueError("pooling needs sequence, and these rows have ids: name a column with column=")
        batch = token_rows.read_ids(items, encoder.vocab_size)
        if self._needs_soft_mask and SOFT_MASK not in items.keys:
            raise ValueError(
                f"repeat_probability and repeat_weight need tokenized rows to have a column {SOFT_MASK!r}, "
                f"which encode --soft-mask and return_soft_mask=True add. {KEEP_COLUMNS}"
            )
        for key in (
            TYPES,
            *[SOFT_MASK] * self._needs_soft_mask,
            *[TOKEN_MASK] * self.return_token_mask,
            ATTENTION,
        ):
            if key in items.keys:
                batch.add(key, flatten(items.get(key), key))
            elif key == TYPES and self._wants(TYPES):
                batch.per_token[TYPES] = np.zeros(batch.bounds[-1], np.int8)
            elif key == TOKEN_MASK:
                cure = f"the rows need the column {key!r}, which return_token_mask=True adds. {KEEP_COLUMNS}"
                batch.per_token[key] = encoder.token_masks.proved(
                    FlatColumn(batch.per_token[IDS], batch.bounds), cure
                )
        options = self._label_options()
        labels = None if self.task else items.labels(batch.lengths, options)
        if isinstance(labels, FlatColumn):
            batch.add(LABELS, labels)
        elif labels is not None:
            batch.per_row[LABELS] = labels
        width, limit = token_rows.strip_padding(batch, self.tokenizer), self._truncated_to(encoder)
        keys = self._keys(FlatColumn(batch.per_token[IDS], batch.bounds), len(batch))
        too_long = limit and batch.lengths.max() > limit
        if self.reverse_complement or too_long:
            spans = token_rows.content_spans(batch, encoder, self.tokenizer.eos_token_id)
            if self.reverse_complement:
                self._find_tags(batch, encoder)  # before truncation can cut them off
                reverse = draws.strands(keys, self.reverse_complement)
                token_rows.flip(batch, spans, encoder, reverse)
                options.flip_bins(labels, reverse)
            if too_long:
                token_rows.truncate(batch, spans, self._request(len(batch), encoder).shape)
        for key in (ATTENTION, TYPES):
            if getattr(self, f"return_{key}") is False:
                batch.per_token.pop(key, None)
        return _Rows(batch, keys, min(width, limit or width))

    def _request(self, rows: int, encoder: SequenceEncoder) -> Request:
        limit, named = self._truncated_to(encoder), isinstance(self.truncation, str)
        return call_request(
            self.tokenizer,
            rows,
            add_special_tokens=bool(self.add_special_tokens),
            truncation=(self.truncation if named else True) if limit else None,
            max_length=limit,
            trim_to_kmers=self.trim_to_kmers,
            return_token_type_ids=self.return_token_type_ids,
            return_attention_mask=False,
            **{"return_token_mask": True} if self.return_token_mask else {},
        )

    def _label_options(self) -> LabelOptions:
        options = LabelOptions(self.base_labels, self.pooling, self.vector_labels)
        options.require_whole_rows(self._truncates)
        return options

    def _keys(self, rows: Texts | FlatColumn, count: int) -> Array:
        """Return the key of each row's draws, or None if nothing is drawn."""
        if not (self.reverse_complement or self.task == "mlm" or self.repeat_probability < 1):
            return None
        if self.seed is None:
            return draws.fresh_keys(count, self.rank, draws.group_rank(), self._pickled_rank)
        return draws.seeded_keys(int(self.seed), rows)

    def _find_tags(self, batch: FlatBatch, encoder: SequenceEncoder) -> Array:
        """Return which tokens are part of a tag, or None. A tag is an error if any row might be flipped."""
        tags = encoder.find_tags(batch.per_token[IDS], batch.bounds)
        if tags is not None and self.reverse_complement:
            raise ValueError(f"row {batch.bounds.searchsorted(tags.argmax(), 'right') - 1} {NO_FLIP}")
        return tags

    def _add_targets(self, batch: FlatBatch, encoder: SequenceEncoder, tags: Array, keys: Array) -> None:
        """Give the batch the `labels` of its task, and for "mlm" its masked ids."""
        values, original, targets = batch.per_token, batch.per_token[IDS], Targets.of(encoder)
        if self.task == "causal":
            values[LABELS] = targets.causal_labels.take(original)
        else:
            # A base lies in several overlapping k-mers, and is hidden only if they all are.
            run = int(self.span) + max(0, encoder.overlap - 1) // encoder.reference.shift
            chances = self.mlm_probability, self.mask_replace_prob, self.random_replace_prob
            masking = Masking(*chances, run, self._mask_id())
            ids = original if tags is None else np.where(tags, targets.untouchable, original)
            values[IDS], values[LABELS] = mask(CPU, ids, batch.bounds, targets, masking, keys)
        if tags is not None:
            values[IDS][tags], values[LABELS][tags] = original[tags], IGNORED

    @property
    def _needs_soft_mask(self) -> bool:
        return self.repeat_weight is not None or bool(self.repeat_probability < 1)

    def _lighten_repeats(self, batch: FlatBatch, keys: Array) -> None:
        """Turn the batch's shares of lower case into fewer labels, or into weights."""
        shares = batch.per_token.pop(SOFT_MASK)
        if self.repeat_probability < 1:
            drop_repeats(batch.per_token[LABELS], batch.bounds, shares, float(self.repeat_probability), keys)
        if self.repeat_weight is not None:
            if (trainer_use() or self._pickled_use).ignores_weights:
                warnings.warn(
                    f"repeat_weight adds {LOSS_WEIGHT}, which neither this Trainer nor its model reads. "
                    "repeat_probability has the same effect on average, with the model's own loss.",
                    stacklevel=3,
                )
            weights = batch.per_token[LOSS_WEIGHT] = shares.astype(np.float32)
            weights *= np.float32(self.repeat_weight - 1)
            weights += 1

    def _wants(self, key: str) -> bool:
        said = getattr(self, f"return_{key}")
        return key in self.tokenizer.model_input_names if said is None else bool(said)

    def _length(self, option: str) -> int:
        """Return the length that `option` needs: `max_length`, or else the model's."""
        length = self.max_length or self.tokenizer.model_max_length
        if length > _MOST:
            raise ValueError(f"{option} needs max_length, since this tokenizer has no model_max_length")
        if length % (self.pad_to_multiple_of or 1):
            raise ValueError(f"max_length ({length}) must be a multiple of pad_to_multiple_of")
        return int(length)

    @property
    def _truncates(self) -> bool:
        by_default = self.max_length and not self.pack
        return self.truncation not in (False, "do_not_truncate") and bool(self.truncation or by_default)

    def _truncated_to(self, encoder: SequenceEncoder) -> int | None:
        if not self._truncates:
            return None
        length = self._length("truncation=True")
        added = encoder.reference.template(False, bool(self.add_special_tokens)).added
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

    def _pad_id(self) -> int:
        pad_id = self.tokenizer.pad_token_id
        if pad_id is None and self.task != "causal":
            raise ValueError(
                "the rows need padding, and this tokenizer has no pad token: set its pad_token, "
                "or give rows of one length, or a max_length that all of them reach"
            )
        return (self.tokenizer.eos_token_id or 0) if pad_id is None else pad_id

    def _pad(self, rows: _Rows) -> dict[str, Any]:
        batch, _, least_width, bases = rows
        tokenizer, lengths = self.tokenizer, batch.lengths
        width = longest = max(int(lengths.max()), least_width)
        if self.padding == "max_length" and (width := self._length('padding="max_length"')) < longest:
            raise ValueError(
                f"row {lengths.argmax()} has {longest} tokens, more than the {width} to pad to: "
                "pass truncation=True"
            )
        if self.padding not in (False, "do_not_pad"):
            width = rounded_up(width, self.pad_to_multiple_of)
        elif not least_width and lengths.min() < width:
            raise ValueError(
                f"the rows have from {lengths.min()} to {width} tokens, so they need padding=True"
            )
        warn_if_too_long(tokenizer, longest, self.max_length)
        fills, left = {}, False
        if lengths.min() < width:
            fills = {IDS: self._pad_id(), TYPES: tokenizer.pad_token_type_id, LABELS: IGNORED}
            # With no pad token, another id fills in. It goes on the right, unseen by a causal model.
            left = (self.padding_side or tokenizer.padding_side) == "left" and tokenizer.pad_token is not None
        data = batch.padded(width, left, fills, self._wants(ATTENTION))
        if bases is not None:
            data |= bases.padded(int(bases.lengths.max()), False, {LABELS: IGNORED})
            if left:
                data[BASE_TO_TOKEN] += (width - lengths)[:, None] * (data[BASE_TO_TOKEN] != NO_TOKEN)
        return data

    def _pack(self, batch: FlatBatch) -> dict[str, Any]:
        whole = rounded_up(max(1, int(batch.bounds[-1])), self.pad_to_multiple_of)
        width = self._length("pack=True") if self.max_length else whole
        require_whole_segments(use := trainer_use() or self._pickled_use)
        return packed(batch, width, self._pad_id(), self.position_ids_start, use)
