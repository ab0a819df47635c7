"""What a vocabulary expects of sequence, found by looking at it and by trying it."""

import re
from dataclasses import dataclass

from tokenizers import Tokenizer, models

TAG = re.compile(r"<.+>|\[.+\]")
_AMINO_ACIDS_ONLY = frozenset("EFLPQ")
_TRIAL = "GACCAGAGGCAACGCGGAAACCACGGGCAGA" * 12  # in DNA, RNA and protein alike
_LONGEST_KMER = 12


@dataclass(frozen=True)
class Alphabet:
    letters: frozenset[str]  # in its own tokens, as capitals
    lower_case: bool  # it has them only in lower case
    protein: bool
    word_size: int  # of the letters or k-mers that it takes with spaces between them, or 0 if it takes none
    needs_spaces: bool  # without them, sequence is one unknown word
    overlapping: bool  # the vocabulary is DNABERT-1's, whose k-mers overlap
    frame: int  # the size of the k-mers into which it cuts sequence by itself, or 0

    @property
    def swap(self) -> tuple[str, str] | None:
        """The one of T and U that it lacks, and the one that it has."""
        if self.protein or ("T" in self.letters) == ("U" in self.letters):
            return None
        return ("U", "T") if "T" in self.letters else ("T", "U")


def unknown_id(backend: Tokenizer) -> int | None:
    token = getattr(backend.model, "unk_token", None)
    return None if token is None else backend.token_to_id(token)


def read_alphabet(backend: Tokenizer) -> Alphabet:
    """`backend` must neither pad nor truncate."""
    words = [word for word in backend.get_vocab(with_added_tokens=False) if not TAG.fullmatch(word)]
    characters = set("".join(words))
    letters = frozenset(char.upper() for char in characters if char.isascii() and char.isalpha())
    lower_case, unknown = "a" in characters and "A" not in characters, unknown_id(backend)
    trial = _TRIAL.lower() if lower_case else _TRIAL

    def sizes(text: str) -> set[int]:
        """Those of the tokens of `text`, with 0 for an unknown one."""
        try:
            found = backend.encode(text, add_special_tokens=False)
        except Exception:  # noqa: BLE001 (Rust's error for a word with no token has no narrower type)
            return {0}
        return {(b - a) * (id != unknown) for id, (a, b) in zip(found.ids, found.offsets, strict=True)}

    k = word_size = 0
    if isinstance(backend.model, models.WordLevel | models.WordPiece):
        runs = (trial[1] * size for size in range(_LONGEST_KMER, 0, -1))
        k = next((len(run) for run in runs if backend.token_to_id(run) is not None), 0)
    cuts_itself = not k or sizes(trial[: 20 * k]) != {0}
    if k and sizes(" ".join(trial[i : i + k] for i in range(20))) == {k}:
        # Single letters beside the k-mers are for the remainder of a cut that it makes itself.
        word_size = 0 if cuts_itself and backend.token_to_id(trial[1]) is not None else k
    dnabert = isinstance(backend.model, models.WordPiece) and letters == set("ACGT") and len(words) == 4**k
    return Alphabet(
        letters,
        lower_case,
        protein=letters >= _AMINO_ACIDS_ONLY and "0" not in characters,
        word_size=word_size,
        needs_spaces=bool(word_size) and not cuts_itself,
        overlapping=dnabert and word_size > 1,
        frame=k if k > 1 and sizes(trial[: 20 * k]) == {k} else 0,
    )
