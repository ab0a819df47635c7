"""Build the tables of a byte-level pre-tokenizer, with the normalizer and the added tokens before it."""

import string
import sys
import unicodedata
from collections.abc import Iterable

import numpy as np

from hf_dnatok.compiler.bpe import bit_set, hash_table
from hf_dnatok.compiler.models import Model, check_size
from hf_dnatok.compiler.pattern import NUMERIC, SURROGATES, Splitter, compile_patterns
from hf_dnatok.compiler.stages import AddedToken, Json, steps_of, with_stage
from hf_dnatok.errors import Unsupported
from hf_dnatok.kernels import words
from hf_dnatok.kernels.fields import Array

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_HANGUL_VOWELS_AND_FINALS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]  # which compose by rule


def splits_text(stage: Json | None) -> bool:
    """Return whether a pre-tokenizer cuts text into words and ends in `ByteLevel`."""
    steps = steps_of(stage, "pretokenizers")
    return bool(steps) and steps[-1]["type"] == "ByteLevel" and (steps[-1]["use_regex"] or len(steps) > 1)


def _splits(stage: Json) -> Iterable[tuple[str, bool]]:
    """Yield each split of a pre-tokenizer, as `compile_patterns` takes it."""
    *before, last = steps_of(stage, "pretokenizers")
    if last["add_prefix_space"]:
        raise Unsupported("pre-tokenizer: ByteLevel with add_prefix_space")
    for step in before:
        if step["type"] == "Digits":
            yield NUMERIC + "+" * (not step["individual_digits"]), False
        elif step["type"] != "Split":
            raise Unsupported(f"pre-tokenizer: {step['type']} before ByteLevel")
        elif step["behavior"] == "Isolated" or (step["behavior"] == "Removed" and step["invert"]):
            literal = "".join(f"\\x{{{ord(char):x}}}" for char in step["pattern"].get("String", ""))
            yield step["pattern"].get("Regex", literal), step["behavior"] == "Removed"
        else:
            raise Unsupported(f"pre-tokenizer: Split with the behaviour {step['behavior']}")
    if last["use_regex"]:
        yield GPT2_PATTERN, False


def _read_normalizer(stage: Json | None) -> tuple[Array, bool]:
    """Return the normalizer's map of bytes, which may only replace letters, and whether it ends in NFC."""
    letters, steps = np.arange(256, dtype=np.uint8), steps_of(stage, "normalizers")
    nfc = steps[-1:] == [{"type": "NFC"}]
    for step in steps[: len(steps) - nfc]:
        pair = (step.get("pattern", {}).get("String", ""), step.get("content", ""))
        if step["type"] != "Replace" or not set(pair) <= set(string.ascii_letters):
            raise Unsupported(f"normalizer: {step['type']}, with a byte-level pre-tokenizer")
        letters[letters == ord(pair[0])] = ord(pair[1])
    return letters, nfc


def _combining_classes() -> Array:
    """Return the data of NFC's quick check for each code point.

    Text that passes by one version of Unicode passes by all others, if that version knows its characters.
    """
    classes = np.full(sys.maxunicode + 1, words.ALWAYS_CHECKED, np.uint16)
    known = [char for char in map(chr, range(len(classes))) if unicodedata.category(char) != "Cn"]
    classes[list(map(ord, known))] = list(map(unicodedata.combining, known))
    checked = list(_HANGUL_VOWELS_AND_FINALS)
    for char in filter(unicodedata.decomposition, known):
        if not unicodedata.is_normalized("NFC", char):
            checked.append(ord(char))
        elif (parts := unicodedata.decomposition(char).split())[0][0] != "<":  # so it is composed of them
            checked.append(int(parts[-1], 16))
    classes[checked] = words.ALWAYS_CHECKED
    classes[SURROGATES] = 0
    return classes


def _added_ids(
    added: list[AddedToken], normalizer: Json | None, letters: Array, combining: Array, model: Model
) -> dict[bytes, int]:
    """Map the text of each added token to its id, or to RUST_MATCHES.

    Rust first finds the tokens that are not normalized, and the others in what remains. One pass finds the
    same, but for a token of the second kind in which one of the first could start.
    """
    spelled = {id: token.encode("latin-1") for token, id in model.vocab.items()}
    normalize = with_stage(normalizer=normalizer).normalizer.normalize_str if normalizer else str
    replaced = (letters != np.arange(256)).any()
    raw = {token.content.encode() for token in added if not token.normalized}
    beginnings = {text[:i] for text in raw for i in range(1, len(text) + 1)}
    ids: dict[bytes, int] = {}
    for token in sorted(added, key=lambda token: not token.normalized):
        text = (normalize(token.content) if token.normalized else token.content).encode()
        # A token's span follows from its id, so the model must not use that id for other text.
        sure = token.plain and spelled.get(token.id, text) == text
        if (
            token.normalized and replaced
        ):  # it has several spellings, so Rust takes any text that starts alike
            ids |= {bytes([byte]): words.RUST_MATCHES for byte in np.flatnonzero(letters == text[0])}
            sure = False
        elif token.normalized:
            endings = (text[i:] for i in range(len(text)))
            overlaps = any(
                end in beginnings or any(end[:i] in raw for i in range(len(end))) for end in endings
            )
            stable = not combining[list(map(ord, token.content))].any()  # NFC leaves it alone in any text
            sure = sure and stable and not overlaps and text not in ids
        ids[text] = token.id if sure else words.RUST_MATCHES
    return ids


def _trie(ids: dict[bytes, int]) -> tuple[Array, Array]:
    nodes = {b"": 0}
    for text in ids:
        for size in range(1, len(text) + 1):
            nodes.setdefault(text[:size], len(nodes))
    check_size(len(nodes))
    keys = [nodes[text[:-1]] << 8 | text[-1] for text in nodes if text]
    node_ids = np.array([ids.get(text, words.NOT_MATCHED) for text in nodes], np.int32)
    return hash_table(keys, range(1, len(nodes))), node_ids


def _spanned(model: Model) -> Array:
    """Return `WordTables.spanned`. Where a token holds part of a character, that decodes as surrogates."""
    text = "\0".join(token for token in model.vocab if not token.isascii()).encode("latin-1")
    chars = text.decode(errors="surrogateescape").encode("utf-32-le", "surrogatepass")
    codes = np.frombuffer(chars, "<u4").astype(np.int64)
    left, right = np.stack([codes[:-1], codes[1:]])[:, (codes[:-1] >= 0x80) & (codes[1:] >= 0x80)]
    partial = (left >> 8 == 0xDC) | (right >> 8 == 0xDC)
    return bit_set(words.pair_bit(left, right, partial.astype(np.int64)), words.SPANNED_BITS)


def _byte_automata(splitter: Splitter, ascii_classes: Array) -> tuple[Array, Array, Array, Array]:
    """Return the first four tables of `WordTables`, which read bytes where `splitter` reads characters.

    Each backward state gets a twin, for the INSIDE bytes before its character. At a twin the forward
    automaton keeps its state. A forward state's twin is the same with STARTS_WORD.
    """
    (classes, states), half = splitter.backward.shape, words.STARTS_WORD
    ended, inside = classes, classes + 1
    backward = np.tile(np.vstack([splitter.backward, [0] * states, states + np.arange(states)]), 2)
    rows = np.full(256, ended)
    rows[:128], rows[words.INSIDE] = ascii_classes, inside
    for first in (words.FIRST_CLASS, words.FIRST_SEVERED):
        rows[first : first + classes] = range(classes)
    forward = np.tile(np.arange(half), (2 * states, 1))
    forward[:states, : splitter.forward.shape[1]] = splitter.forward + half * splitter.cuts
    forward = np.pad(np.tile(forward, 2), ((0, 0), (0, 64)))  # an odd number of cache lines, to use every set
    columns = rows * backward.shape[1], np.arange(len(forward)) * forward.shape[1]
    backward_columns, forward_columns = (starts.astype(np.uint32) for starts in columns)
    return (
        backward.astype(np.uint8).ravel(),
        backward_columns,
        forward.astype(np.uint8).ravel(),
        forward_columns,
    )


def word_tables(definition: Json, added: list[AddedToken], model: Model) -> words.WordTables:
    """Build the tables for a definition whose pre-tokenizer `splits_text`."""
    letters, nfc = _read_normalizer(definition["normalizer"])
    classes, splitter = compile_patterns(list(_splits(definition["pre_tokenizer"])))
    if len(splitter.backward) > words.INVALID_CLASS:
        raise Unsupported(f"pre-tokenizer: more than {words.INVALID_CLASS} classes of characters")
    classes[:128], classes[SURROGATES] = classes[letters[:128]], words.INVALID_CLASS
    combining = _combining_classes() if nfc else np.zeros(len(classes), np.uint16)
    ids = _added_ids(added, definition["normalizer"], letters, combining, model)
    added_pairs, added_starts = np.zeros((256, 256), np.uint8), np.zeros(256, np.uint8)
    for text in ids:
        added_pairs[list(text[:-1]), list(text[1:])] = added_starts[text[0]] = 1
    ascii_starts = np.flatnonzero(added_starts[:128]).tolist() or [128]
    return words.WordTables(
        classes.astype(np.uint16) | combining << 8,
        *_byte_automata(splitter, classes[:128]),
        splitter.independent().astype(np.uint8),
        added_pairs,
        added_starts,
        *_trie(ids),
        first_start=ascii_starts[0],
        starts=ascii_starts[-1] + 1 - ascii_starts[0],
        spanned=_spanned(model),
        normalized=letters[: 256 * (letters != np.arange(256)).any()],
    )
