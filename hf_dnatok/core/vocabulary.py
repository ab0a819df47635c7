"""What a vocabulary takes: which molecule, in which case, and cut in which way."""

import json
import re
import string
from dataclasses import dataclass, replace

from tokenizers import Tokenizer, models

from hf_dnatok.compiler.class_rules import DnaRegions, Rule

DNA, RNA, PROTEIN, TEXT = MOLECULES = "dna", "rna", "protein", "text"
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
BRACKETED = re.compile(r"<.+>|\[.+\]")  # a token such as <mask> or [SEP], which spells no sequence
TAG_MARKS = "|#@"  # in Evo 2's corpus, a lineage stands between bars, and # or @ where contigs were joined

_NOT_IN_NUCLEOTIDES = frozenset("EFLPQ")
_TRIAL = "GACCAGAGGCAACGCGGAAACCACGGGCAGA" * 12  # valid as DNA, RNA and protein
_LONGEST_KMER = 12


@dataclass(frozen=True)
class Vocabulary:
    """What was learned about a tokenizer by reading its tokens and trying it on sequence."""

    molecule: str | None  # None if it has amino acids in upper case and bases in lower case, as gLM2 does
    capitals: frozenset[str]  # the upper-case letters in its tokens
    small_letters: frozenset[str]
    case_matters: bool  # so that sequence must not be upper-cased for it
    marks: str  # the characters that start its tags: those of TAG_MARKS that are tokens, or Carbon's "<"
    spells_tags: bool  # it also has the other characters of a lineage
    word_size: int  # of the letters or k-mers that it takes with spaces between them, or 0 if it takes none
    needs_spaces: bool  # without them, sequence is one unknown word
    overlapping: bool  # it is DNABERT-1's, whose k-mers are known to overlap
    frame: int  # the size of the k-mers into which it cuts sequence by itself, or 0
    regions: bool = False  # it is of text, and takes DNA only between `<dna>` and `</dna>`, in either case

    @property
    def letters(self) -> frozenset[str]:
        """The letters in its tokens, as capitals."""
        return self.capitals | {letter.upper() for letter in self.small_letters}

    @property
    def lower_case(self) -> bool:
        """Whether it has bases in lower case only."""
        return "a" in self.small_letters and "A" not in self.capitals

    @property
    def protein(self) -> bool:
        """Whether its capitals are amino acids."""
        return self.molecule in (PROTEIN, None)

    @property
    def has_tags(self) -> bool:
        """Whether its sequence may hold tags such as `|d__Bacteria|`."""
        return self.spells_tags and self.molecule != TEXT

    @property
    def swap(self) -> tuple[str, str] | None:
        """If it has only one of the bases T and U, the one that it lacks and the one that it has."""
        if self.protein or ("T" in self.letters) == ("U" in self.letters):
            return None
        return ("U", "T") if "T" in self.letters else ("T", "U")

    def taking(self, molecule: str | None) -> "Vocabulary":
        """Return the vocabulary as it is used for `molecule`, which the user has named, or None."""
        if molecule not in (None, *MOLECULES):
            raise ValueError(f"molecule must be one of {MOLECULES}, not {molecule!r}")
        if molecule is None:
            return self
        if molecule == TEXT:
            return replace(self, molecule=TEXT, case_matters=True)
        if self.molecule == PROTEIN and molecule != PROTEIN:
            raise ValueError(f'molecule="{molecule}" does not suit this vocabulary, which is of amino acids')
        if self.molecule is None and molecule != PROTEIN:
            return replace(self, molecule=molecule, capitals=frozenset(), case_matters=False)
        case_matters = self.case_matters and self.molecule not in (None, TEXT)
        return replace(self, molecule=molecule, case_matters=case_matters)


def unknown_id(backend: Tokenizer) -> int | None:
    """Return the id that the model gives to text for which it has no token, if it has one."""
    if isinstance(backend.model, models.Unigram):  # which has no attribute for it
        return json.loads(backend.model.__getstate__())["unk_id"]
    token = backend.model.unk_token
    return None if token is None else backend.token_to_id(token)


def ids_or_none(backend: Tokenizer, text: str) -> list[int] | None:
    """Return the ids of `text`, or None if the model lacks a token for it and has no unknown token."""
    try:
        return backend.encode(text, add_special_tokens=False).ids
    except Exception as error:
        if type(error) is not Exception:  # Rust's errors are of the base class
            raise
        return None


def _molecule_and_case(words: list[str], characters: set[str]) -> tuple[str | None, bool]:
    # A vocabulary with a token for every character shows what it was trained on only in its longer tokens.
    every_character = characters >= set(string.digits)
    used = set("".join(word for word in words if len(word) > 1)) if every_character else characters
    upper, lower = used & set(string.ascii_uppercase), {c.upper() for c in used & set(string.ascii_lowercase)}
    both_cases = upper & lower >= set("ACG")
    if every_character and lower & _NOT_IN_NUCLEOTIDES:
        return TEXT, True
    if upper | lower >= _NOT_IN_NUCLEOTIDES:
        return None if both_cases and not lower & _NOT_IN_NUCLEOTIDES else PROTEIN, both_cases
    return RNA if "U" in upper | lower and "T" not in upper | lower else DNA, both_cases


def rule_vocabulary(rule: Rule) -> Vocabulary:
    """Return what a class with a rule of its own takes: DNA, which it cuts into k-mers itself."""
    bases = Vocabulary(
        molecule=DNA,
        capitals=frozenset("ACGT"),
        small_letters=frozenset(),
        case_matters=False,
        marks="",
        spells_tags=False,
        word_size=0,
        needs_spaces=False,
        overlapping=False,
        frame=0,
    )
    return replace(bases, marks="<", frame=rule.k, regions=True) if isinstance(rule, DnaRegions) else bases


def read_vocabulary(backend: Tokenizer) -> Vocabulary:
    """Find what `backend` takes. It must neither pad nor truncate."""
    words = [word for word in backend.get_vocab(with_added_tokens=False) if not BRACKETED.fullmatch(word)]
    characters, unknown = set("".join(words)), unknown_id(backend)
    trial = _TRIAL.lower() if "a" in characters and "A" not in characters else _TRIAL

    def token_sizes(text: str) -> set[int]:
        """Return the number of letters in each token of `text`, with 0 for an unknown one."""
        if not (ids := ids_or_none(backend, text)):
            return {0}
        return {0 if id == unknown else len(re.findall("[A-Za-z]", backend.id_to_token(id))) for id in ids}

    k = int(isinstance(backend.model, models.Unigram))  # ProtT5 takes spaced letters
    if isinstance(backend.model, models.WordLevel | models.WordPiece):
        runs = (trial[1] * size for size in range(_LONGEST_KMER, 0, -1))
        k = next((len(run) for run in runs if backend.token_to_id(run) is not None), 0)
    unbroken = token_sizes(trial[: 20 * k]) if k else set()
    cuts_itself = 0 not in unbroken
    takes_spaces = k and token_sizes(" ".join(trial[i : i + k] for i in range(20))) == {k}
    # Single letters beside the k-mers are for the remainder of a cut that the tokenizer makes itself.
    word_size = k if takes_spaces and not (cuts_itself and backend.token_to_id(trial[1]) is not None) else 0
    dnabert = isinstance(backend.model, models.WordPiece) and characters == set("ACGT") and len(words) == 4**k
    molecule, case_matters = _molecule_and_case(words, characters)
    marks = "".join(mark for mark in TAG_MARKS if backend.token_to_id(mark) is not None)
    return Vocabulary(
        molecule=molecule,
        capitals=frozenset(string.ascii_uppercase) & characters,
        small_letters=frozenset(string.ascii_lowercase) & characters,
        case_matters=case_matters,
        marks=marks,
        spells_tags="|" in marks and characters >= set(string.ascii_letters + "_;"),
        word_size=word_size,
        needs_spaces=bool(word_size) and not cuts_itself,
        overlapping=dnabert and word_size > 1,
        frame=k if k > 1 and unbroken == {k} else 0,
    )
