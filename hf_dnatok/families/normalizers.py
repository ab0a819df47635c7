"""Upper-casing, for which the Rust library has no normalizer of its own."""

import json
import string
from collections import defaultdict

from tokenizers import Regex, Tokenizer, normalizers


def capitals(letters: str) -> list[normalizers.Normalizer]:
    """Upper-case these letters."""
    return [normalizers.Replace(letter.lower(), letter) for letter in letters]


def python_upper(letters: str) -> list[normalizers.Normalizer]:
    """`str.upper`, as far as a vocabulary of these single letters can tell. It can lengthen the text."""
    longer = defaultdict(list)
    for char in map(chr, range(0x10000)):
        if len(upper := char.upper()) > 1:
            longer["".join(c if c in letters else "?" for c in upper)].append(char)
    return capitals(letters) + [
        normalizers.Replace(Regex(f"[{''.join(chars)}]"), to) for to, chars in longer.items()
    ]


def with_uppercase(backend: Tokenizer, wanted: bool) -> Tokenizer:
    """A copy of `backend` whose normalizer does, or does not, start by upper-casing a to z."""
    definition = json.loads(backend.to_str())
    ours = [json.loads(step.__getstate__()) for step in capitals(string.ascii_uppercase)]
    stage = definition["normalizer"]
    steps = [] if stage is None else stage["normalizers"] if stage["type"] == "Sequence" else [stage]
    if (steps[: len(ours)] == ours) == wanted:
        return backend
    steps = ours + steps if wanted else steps[len(ours) :]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps} if steps else None
    return Tokenizer.from_str(json.dumps(definition))
