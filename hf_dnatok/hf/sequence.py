"""What a tokenizer does with sequence, as opposed to text: preparing it, and giving it back."""

import contextlib
from dataclasses import replace
from typing import Any, Self

from tokenizers import Tokenizer

from hf_dnatok.core.bases import join_bases, spell_bases
from hf_dnatok.core.decoding import FEW_IDS, Pieces
from hf_dnatok.core.integers import flatten
from hf_dnatok.errors import Unsupported
from hf_dnatok.families.alphabet import Alphabet, read_alphabet
from hf_dnatok.families.preparation import ADJACENT, OVERLAPPING, Preparation, reprepared, upper_cases
from hf_dnatok.hf.flat import FlatMethods
from hf_dnatok.hf.tracking import Settled
from hf_dnatok.runtime.gate import LISTS

RAW_KEY, CUT_KEY, OVERLAP_KEY = "dnatok_raw_sequence", "dnatok_adjacent_kmers", "dnatok_overlapping_kmers"


class SequenceMethods(FlatMethods):
    # The tokenizer's `Preparation`, but for `uppercase`, which its backend shows.
    _respell, _cut, _overlap = False, 0, 0

    def _prepare(
        self,
        *,
        raw_sequence: bool | None = None,
        kmers: str | None = None,
        uppercase: bool | None = None,
        overlapping_kmers: bool | None = None,
    ) -> None:
        """Take up the preparation that was saved or copied, and change it as the options say."""
        respell, cut, overlapping = (
            self.init_kwargs.pop(key, None) for key in (RAW_KEY, CUT_KEY, OVERLAP_KEY)
        )
        self._respell, self._cut, self._overlap = (
            bool(respell or self._respell),
            cut or self._cut,
            self._overlap,
        )
        if overlapping_kmers and kmers == ADJACENT:
            raise ValueError('overlapping_kmers=True contradicts kmers="adjacent"')
        undo = raw_sequence is not None and not raw_sequence and self._respell
        if overlapping_kmers or (overlapping and overlapping_kmers is None and not undo):
            kmers = kmers or OVERLAPPING
        if not (raw_sequence or undo or kmers) and uppercase is None and overlapping_kmers is None:
            return

        backend = self.__dict__["_tokenizer"]
        old = new = Preparation(upper_cases(backend), self._respell, self._cut, self._overlap)
        alphabet = None
        if raw_sequence or kmers or old.respell:
            alphabet = _read_unprepared(reprepared(backend, old, replace(old, cut=0)))
        if raw_sequence or undo:
            new = replace(old, uppercase=True, respell=True) if raw_sequence else Preparation()
        if overlapping_kmers is not None and not overlapping_kmers:
            new = replace(new, overlap=0)
        if alphabet and (raw_sequence or kmers):
            new = new.cutting(alphabet, kmers, self.name_or_path or "this tokenizer")
        if uppercase is not None:
            new = replace(new, uppercase=bool(uppercase))
        self._respell, self._cut, self._overlap = new.respell, new.cut, new.overlap
        if replace(new, overlap=0) != replace(old, overlap=0):
            self._tokenizer = reprepared(backend, old, new, alphabet)

    def _options(self) -> dict[str, Any]:
        """The load options that a copy of this tokenizer's attributes does not keep."""
        return {"device": self._device, "gpu_threshold": self._gpu_threshold, "validate": self._validate}

    def _saved_options(self) -> dict[str, Any]:
        """What the config must say, beside what the backend holds."""
        options = {RAW_KEY: self._respell, CUT_KEY: self._cut, OVERLAP_KEY: bool(self._overlap)}
        return {key: value for key, value in options.items() if value}

    def _for_sequence(self, kmers: str | None = None, keep_case: bool = False) -> Self:
        """This tokenizer as it is now, but taking raw sequence. It shares the tally, and never warns."""
        twin = object.__new__(type(self))
        made = self._encoder().derived
        if (kmers, keep_case) not in made:
            twin.__dict__.update(vars(self), _tracker=Settled(self._tracker.tally), _quiet=True)
            twin._prepare(
                raw_sequence=True, kmers=kmers, uppercase=upper_cases(twin._tokenizer) if keep_case else None
            )
            own = ["_quiet", "_respell", "_cut", "_overlap"]
            if vars(twin)["_tokenizer"] is not vars(self)["_tokenizer"] or twin._overlap != self._overlap:
                own += ["_tokenizer", "_tracker"]
            made[kmers, keep_case] = {name: vars(twin)[name] for name in own}
        twin.__dict__.update(vars(self) | made[kmers, keep_case])
        return twin

    def _alphabet(self) -> Alphabet:
        return self._encoder().reference.alphabet

    @property
    def needs_spaced_kmers(self) -> bool:
        """Whether the text must be spaced k-mers, so that raw sequence is one unknown token."""
        alphabet = self._alphabet()
        return not self._overlap and alphabet.needs_spaces and alphabet.word_size > 1

    @property
    def complement_map(self) -> dict[int, int] | None:
        """For a vocabulary of single bases, from each id to that of its complement. Otherwise None."""
        vocab, reference = self.get_vocab(), self._encoder().reference
        if reference.alphabet.protein or any(len(t) > 1 and set(t.upper()) <= set("ACGTU") for t in vocab):
            return None
        paired = {t: t.translate(reference.strands.complements) if len(t) == 1 else t for t in vocab}
        return dict(sorted((id, vocab.get(paired[token], id)) for token, id in vocab.items()))

    def _bases(self) -> list[str]:
        """The letters that each id stands for: none for a special token, N for an unknown one or a gap."""
        encoder, key = self._encoder(), (spell_bases, *self.all_special_tokens)
        if key not in encoder.derived:
            encoder.derived[key] = spell_bases(encoder.reference, self.all_special_ids)
        return encoder.derived[key]

    def decode_sequence(self, ids: Any, *, kmers: str | None = None) -> Any:
        """The bases of one row of ids, or a list of those of each row.

        They are upper case, with no special token, space or start mark, and overlaps are merged. An unknown
        or gap token is one N. `kmers` is as at loading, where the vocabulary leaves that open.
        """
        overlap = (
            self._for_sequence(kmers)._overlap if kmers or self._alphabet().word_size > 1 else self._overlap
        )
        rows = ids if getattr(ids, "ndim", 0) else ids.tolist() if hasattr(ids, "tolist") else ids
        rows = [rows] if isinstance(rows, int) else rows
        single = not any(hasattr(row, "__len__") and getattr(row, "ndim", 1) for row in rows[:1])
        rows = [rows] if single else rows
        if overlap or not (texts := self._join_in_bulk(rows)):
            bases, mask = self._bases(), self._special_tokens_map.get("mask_token")
            masked = None if mask is None else self.convert_tokens_to_ids(str(mask))
            texts = [join_bases(bases, row, overlap, masked) for row in rows]
        return texts[0] if single else texts

    def _join_in_bulk(self, rows: Any) -> list[str]:
        """The bases of each row; or none if they are few, or are not all ids of the vocabulary."""
        with contextlib.suppress(Unsupported):
            ids, bounds = flatten(rows)
            if len(ids) > FEW_IDS and (LISTS.open or LISTS.ready(len(ids), len(bounds))):
                bases, made = self._bases(), self._encoder().derived
                if made.get(Pieces, (None,))[0] is not bases:
                    made[Pieces] = bases, Pieces(bases)
                texts, unknown = made[Pieces][1].join(ids, bounds, made[Pieces][1].sizes)
                return [] if unknown else texts
        return []


def _read_unprepared(copy: Tokenizer) -> Alphabet:
    copy.no_padding()
    copy.no_truncation()
    return read_alphabet(copy)
