"""`SequenceEncoder`: what every taker of sequence uses to prepare, encode and decode it."""

import itertools
import random
import re
import string
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from hf_dnatok.compiler.class_rules import TWIN_SUFFIX
from hf_dnatok.core.checks import random_bases
from hf_dnatok.core.decoding import FEW_IDS, Pieces
from hf_dnatok.core.encoder import Encoder
from hf_dnatok.core.flat import flatten, flatten_integers
from hf_dnatok.core.preparation import Preparation, require_molecule
from hf_dnatok.core.reference import Reference
from hf_dnatok.core.request import Request, Texts
from hf_dnatok.core.results import Result
from hf_dnatok.core.tags import TagTokens
from hf_dnatok.core.token_masks import TokenMasks
from hf_dnatok.core.vocabulary import AMINO_ACIDS, BRACKETED, RNA, TEXT, Vocabulary, ids_or_none
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import Array
from hf_dnatok.passes.outputs import IDS
from hf_dnatok.passes.plan import Shape
from hf_dnatok.runtime.gate import LISTS
from hf_dnatok.runtime.threads import lazy

BASES = "ACGTU"
HAS_T, HAS_U = 1, 2

_GAPS = ("-", ".")
_NOT_A_LETTER, _NOT_A_CAPITAL = re.compile("[^A-Za-z]+"), re.compile("[^A-Z]+")


def _spell(token: str, vocabulary: Vocabulary) -> str:
    """Return the bases or residues of an ordinary token, as capitals."""
    if vocabulary.regions:  # without the filling of a short k-mer
        return token.removesuffix(TWIN_SUFFIX).rstrip("N")
    if vocabulary.protein and vocabulary.case_matters:  # SaProt's lower case is structure, and its # is X
        return _NOT_A_CAPITAL.sub("", token) or "X"
    return _NOT_A_LETTER.sub("", token).upper()


def _sample(reference: Reference) -> tuple[str, str]:
    """Return sample sequence as a file would hold it, and its letters as capitals."""
    vocabulary = reference.vocabulary
    length = 120 * max(vocabulary.frame, 1)  # whole k-mers
    letters = (
        (AMINO_ACIDS * length)[:length] if vocabulary.protein else random_bases(random.Random(0), length)
    )
    letters = letters.replace("T", "U") if vocabulary.molecule == RNA else letters
    if reference.preparation.uppercase:
        return letters[: length // 2] + letters[length // 2 :].lower(), letters
    if vocabulary.protein and vocabulary.case_matters:  # so each residue is written as some token has it
        tokens = sorted(reference.vocab, key=len, reverse=True)
        written = {_spell(token, vocabulary): token for token in tokens if token[:1].isupper()}
        return "".join(written.get(letter, letter) for letter in letters), letters
    return letters, letters


def prove(reference: Reference) -> None:
    """Raise unless sample sequence gives no unknown token, and its ids spell the same letters again."""
    vocabulary, k = reference.vocabulary, reference.overlap
    if vocabulary.molecule == TEXT:
        return
    sample, letters = _sample(reference)
    with reference.borrow() as rust:
        if reference.reader:
            ids = reference.encode([sample], Request(Shape()), bare=True)[0].ids
        else:
            ids = ids_or_none(rust, reference.cut_kmers(sample))
        tokens = [rust.id_to_token(id) for id in ids or () if id != reference.unknown_id]
    found = "".join(_spell(token, vocabulary) for token in tokens)
    if k:
        letters = "".join(
            letters[start : start + k] for start in range(0, len(letters) - k + 1, reference.shift)
        )
    if ids is None or reference.unknown_id in ids:
        missing = sorted(set(letters) - vocabulary.letters - set("TU" if vocabulary.swap else ""))
        cause = f"it lacks {' '.join(missing)}" if missing else "some of the sample became unknown tokens"
    elif found.replace("U", "T") != letters.replace("U", "T"):
        cause = f"the sample {letters[:12]}... came back as {found[:12]}..., of {len(found)} letters"
    else:
        return
    name = "protein" if vocabulary.protein else str(vocabulary.molecule).upper()
    raise ValueError(
        f"this vocabulary cannot take {name} sequence: {cause}. If the input is another molecule, or is "
        'already written as the model expects, give molecule="dna", molecule="protein" or molecule="text"'
    )


class SequenceEncoder:
    """A tokenizer's definition, what its vocabulary takes, and the preparation of sequence for it.

    Each table is made on first use, and the preparation is proved before it encodes anything.
    """

    def __init__(
        self,
        plain: Encoder,
        special_tokens: Collection[str] = (),
        kmers: str | None = None,
        molecule: str | None = None,
        keep_case: bool = False,
    ) -> None:
        """`plain` is the tokenizer's encoder of text. The options settle what its vocabulary leaves open."""
        self._plain, self._special_tokens = plain, special_tokens
        self._kmers, self._molecule, self._keep_case = kmers, molecule, keep_case
        self.vocabulary = plain.reference.model_vocabulary.taking(
            molecule or plain.reference.preparation.molecule
        )
        self.reference = (plain.prepared(self.preparation) if self.vocabulary.regions else plain).reference
        """For the template and the tokens. Only Carbon's template differs from the tokenizer's own."""

    @lazy
    def preparation(self) -> Preparation:
        """Raises `ValueError`, and names the option, where the vocabulary leaves a step open."""
        old = self._plain.reference.preparation
        new = old.for_sequence(self._plain.reference.model_vocabulary, self._kmers, self._molecule)
        return replace(new, uppercase=old.uppercase) if self._keep_case else new

    @lazy
    def encoder(self) -> Encoder:
        """The encoder that has the preparation. Raises `ValueError` if that fails on sample sequence."""
        encoder = self._plain.prepared(self.preparation)
        prove(encoder.reference)
        return encoder

    @lazy
    def overlap(self) -> int:
        """The size of the k-mers that start every `reference.shift` bases, or 0 if tokens are not cut so."""
        cut_by_us = self._kmers or self.vocabulary.word_size > 1
        return self.preparation.overlap if cut_by_us else self.reference.overlap

    def encode(self, sequences: Texts, request: Request) -> Result:
        """Prepare and encode rows of sequence."""
        request.quiet = True  # the cures that the warnings name are applied already
        result, reference = self.encoder.encode(sequences, request), self.encoder.reference
        if self.vocabulary.case_matters and result.holds(reference.unknown_id):  # which has no cure of ours
            self.encoder.tally.unknown_bases.warn(reference, sequences, request, result)
        return result

    @lazy
    def vocab_size(self) -> int:
        """One more than the highest id."""
        return max(self.reference.vocab.values(), default=-1) + 1

    @lazy
    def ordinary_tokens(self) -> list[str]:
        """The token of each id, or "" for a special or unknown one, and for Carbon's text."""
        special = {
            *self._special_tokens,
            *(t["content"] for t in self.reference.stages["added_tokens"] if t["special"]),
        }
        tokens, rule = [""] * self.vocab_size, self.reference.tags_sequence and self.reference.regions
        for token, id in (
            zip(rule.tokens(), itertools.count(rule.first_id)) if rule else self.reference.vocab.items()
        ):
            if token not in special and id != self.reference.unknown_id:
                tokens[id] = token
        return tokens

    @lazy
    def letters(self) -> list[str]:
        """The capitals that each id spells. An unknown or gap token spells N, or in a protein X."""
        vocabulary, vocab = require_molecule(self.vocabulary), self.reference.vocab
        letters = [
            _spell(t, vocabulary) if t and not BRACKETED.fullmatch(t) else "" for t in self.ordinary_tokens
        ]
        for id in (self.reference.unknown_id, *map(vocab.get, () if vocabulary.regions else _GAPS)):
            if id is not None:
                letters[id] = "X" if vocabulary.protein else "N"
        return letters

    @lazy
    def token_lengths(self) -> Array:
        """How many letters each id spells."""
        return np.array(list(map(len, self.letters)), np.uint32)

    @lazy
    def t_and_u(self) -> Array:
        """HAS_T and HAS_U for each id, if the vocabulary takes both DNA and RNA. Otherwise None."""
        if self.vocabulary.protein or not self.vocabulary.letters >= {"T", "U"}:
            return None
        return np.array([HAS_T * ("T" in s) + HAS_U * ("U" in s) for s in self.letters], np.uint8)

    def spelt_with(self, alphabet: str) -> Array:
        """Return whether each id spells no letter but those of `alphabet`. A special token spells none."""
        return np.array([not spelt.strip(alphabet) for spelt in self.letters])

    def base_ids(self, t_or_u: int) -> Array:
        """Return the ids that are wholly bases or residues, and can stand in the middle of a row.

        If the vocabulary has both T and U, `t_or_u` says which they may hold: HAS_T, HAS_U or both.
        """
        vocabulary, tokens = self.vocabulary, self.ordinary_tokens
        if vocabulary.molecule == TEXT:
            return np.flatnonzero(list(map(bool, tokens)))
        usual = AMINO_ACIDS if vocabulary.protein else BASES
        whole = self.spelt_with(usual) & (self.token_lengths > 0)
        if self.t_and_u is not None:
            whole &= self.t_and_u | t_or_u == t_or_u
        written = usual.lower() if vocabulary.lower_case else usual  # in the right case, with no start mark
        bare = whole & np.array([not token.strip(written) for token in tokens])
        return np.flatnonzero(bare if bare.any() else whole)  # all of ProtT5's and SaProt's have a mark

    @lazy
    def dropped_letters(self) -> list[int]:
        """The bytes of sequence that give no token at all, as in a BPE that has no unknown token."""
        with self.encoder.reference.borrow() as rust:
            if not hasattr(rust.model, "byte_fallback") or self.reference.unknown_id is not None:
                return []
            alone = ids_or_none(rust, "A")
            return [ord(c) for c in string.ascii_letters + "-.*?" if ids_or_none(rust, f"A{c}") == alone]

    @lazy
    def _tag_tokens(self) -> TagTokens:
        return TagTokens(self.ordinary_tokens)

    def find_tags(self, ids: Array, bounds: Array) -> Array:
        """Return which of the flat `ids` are part of a tag, or None if none is."""
        return self._tag_tokens.find(ids, bounds) if self.vocabulary.has_tags else None

    @lazy
    def _complements(self) -> list[Array]:
        strands, tables = self.encoder.reference.strands, []
        for u_and_no_t in (False, True):
            if (pairs := strands.complement_ids(self.reference.vocab, u_and_no_t)) is None:
                return []
            tables.append(np.array([pairs.get(id, id) for id in range(self.vocab_size)], np.int32))
        return tables

    @property
    def has_complements(self) -> bool:
        """Whether `complement` works, which it does for a vocabulary of single bases."""
        return self.vocabulary.word_size < 2 and bool(self._complements)

    def complement(self, ids: Array) -> Array:
        """Return the complement of each id of one row."""
        u_and_no_t = self.t_and_u is not None and np.bitwise_or.reduce(self.t_and_u.take(ids)) == HAS_U
        return self._complements[int(u_and_no_t)].take(ids)

    @lazy
    def _pieces(self) -> Pieces:
        return Pieces(self.letters)

    @property
    def token_masks(self) -> TokenMasks:
        return self._plain.token_masks

    def decode(self, rows: Any, mask_id: int | None, token_mask: Any = None) -> list[str]:
        """Return the sequence of each row of ids, with overlapping k-mers merged."""
        texts = self._decode_rows(rows, mask_id)
        if self.reference.tags_sequence or token_mask is not None:
            self.token_masks.drop_filling(texts, flatten(rows, IDS), self.token_lengths, token_mask)
        return texts

    def _decode_rows(self, rows: Any, mask_id: int | None) -> list[str]:
        overlap = self.overlap
        try:
            ids = flatten_integers(rows)
            if (
                not overlap
                and len(ids.values) > FEW_IDS
                and (LISTS.open or LISTS.ready(len(ids.values), len(ids.bounds)))
            ):
                texts, bad_rows = self._pieces.join(ids, self._pieces.sizes)
                if not bad_rows:
                    return texts
        except Unsupported:
            pass
        return [self._decode_row(row, overlap, mask_id) for row in rows]

    def _decode_row(self, ids: Any, overlap: int, mask_id: int | None) -> str:
        letters, ids = self.letters, ids.tolist() if hasattr(ids, "tolist") else ids
        if len(ids) and not 0 <= min(ids) <= max(ids) < len(letters):
            position = next(i for i, id in enumerate(ids) if not 0 <= id < len(letters))
            raise ValueError(f"the id {int(ids[position])} at position {position} is not in the vocabulary")
        if not overlap:
            return "".join([letters[id] for id in ids])
        # An unknown or masked k-mer keeps its place, so that its neighbours can still tell its bases.
        sequence, inside = bytearray(), False
        for id in ids:
            kmer = letters[id]
            if kmer or (inside and id == mask_id):
                sequence += b"N" * (self.reference.shift if inside else overlap)
            if len(kmer) == overlap:
                sequence[-overlap:] = kmer.encode()
            inside = bool(kmer) or (inside and id == mask_id)
        return sequence.decode()
