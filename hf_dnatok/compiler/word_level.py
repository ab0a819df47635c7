"""Compile models that look words up whole: single bases, k-mers and spaced k-mers."""

import numpy as np

from hf_dnatok.compiler.models import Machine, Model, explore, group_chars
from hf_dnatok.compiler.stages import ASCII, WHITE_SPACE, Run, Splitting
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels.fields import GLUE, KMER_OVERLAP, REFUSE, SILENT, SUSPECT, UNIT

# A state is (text, lost). `text` is what follows, as far as a word could reach. In a word of unlimited
# length, `lost` is 0 while the text ends a known word, 1 at the character that rules that out, and then 2.
_WordState = tuple[str, int]


def _reach(run: Run, text: str) -> int:
    """Return how many leading characters of `text` the run matches, ignoring its minimum length."""
    text = text[: run.most]
    return next((i for i, char in enumerate(text) if char not in run.chars), len(text))


def word_machine(model: Model, splitting: Splitting, overlap: int) -> Machine:
    """Compile a lookup of whole words or, where `overlap` is not 0, of every window of that size."""
    runs, refused = splitting.runs, splitting.refused
    if overlap:
        # The brackets of tags are left out, because k-mers of the tags' letters would multiply the states.
        letters = frozenset(c for c in ASCII if c.isalnum() or (splitting.spaces_in_kmers and c not in "<>"))
        runs, refused = [Run(letters, overlap, overlap)], frozenset(ASCII) - letters - WHITE_SPACE
    for run in runs:
        if run.most is None and (run.least > 1 or any(r is not run and r.chars & run.chars for r in runs)):
            raise Unsupported("pre-tokenizer: a run of unlimited length that competes with another")

    words = [w for w in model.vocab if any(run.least <= len(w) == _reach(run, w) for run in runs)]
    spelled = frozenset("".join(words))
    known = frozenset("".join(word for word in words if word.isalpha() or len(word) == 1))
    endings = {word[i:] for word in words for i in range(len(word))}
    symbols, examples = group_chars(
        [char for char in ASCII if char not in refused],
        lambda char: char if char in spelled else tuple(char in run.chars for run in runs),
    )
    candidates = [(char, [run for run in runs if char in run.chars]) for char in examples]

    def extend(state: _WordState, char: str, possible: list[Run]) -> _WordState:
        text, lost = state
        if not possible:
            return "", 0
        if possible[0].most is not None:
            text = char + text
            return text[: max(_reach(run, text) for run in possible)], 0
        if text[:1] not in possible[0].chars:
            text, lost = "", 0
        if char + text in endings and not lost:
            return char + text, 0
        filler = min(possible[0].chars)  # only the length matters from here on
        return (filler, 2) if lost else (filler * (len(text) + 1), 1)

    unknown = REFUSE if model.unknown is None else model.unknown

    def output(text: str, lost: int) -> tuple[int, int]:
        if lost:
            of_bases = any({"A", text[0]} <= run.chars for run in runs)
            return (unknown | SUSPECT * of_bases, len(text)) if lost == 1 else (SILENT | GLUE, 1)
        length = next((reach for run in runs if (reach := _reach(run, text)) >= run.least), 0)
        if not length:
            return SILENT, 1
        if splitting.whole_codons and length < 3:
            return REFUSE, length
        word = text[:length]  # letters that are in no token share a symbol, so a U may be spelt otherwise
        token = model.vocab.get(word, unknown | SUSPECT * (word.isalpha() if length > 1 else word in "ACGTU"))
        return (token | KMER_OVERLAP, 1) if overlap else (token, length)

    states, moves = explore(("", 0), lambda state: [extend(state, *candidate) for candidate in candidates])
    outputs, lengths = np.array([output(*state) for state in states], np.int32).T
    joins = frozenset().union(*(run.chars for run in runs if run.most != 1))
    # A partial codon is an error even beyond the tokens that truncation keeps, so the whole row is read.
    lookahead = None if splitting.whole_codons else max(len(text) for text, _ in states) + 1
    return Machine(
        symbols, moves, outputs | (lengths == 1) * np.int32(UNIT), lengths, lookahead, known, joins
    )
