"""Byte-level vocabularies whose words come from a compiled pattern, against Rust."""

import functools
import itertools
import random
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_dnatok import DNATokenizerFast
from hf_dnatok.compiler import byte_level, pattern
from hf_dnatok.core.routes import Routes
from tests.checkpoints import dna, trained_merges
from tests.equivalence import on_kernels, outcome, rows_of
from tests.kernels.text_models import (
    QWEN,
    STYLES,
    random_text,
    split,
    text_backend,
    text_tokenizer,
    with_splits,
)
from tests.shared import SHARED

QWEN3 = SHARED / "more-models" / "qwen3"
EVERY_CHARACTER = [chr(code) for code in range(sys.maxunicode + 1) if not 0xD800 <= code < 0xE000]


@pytest.fixture(autouse=True)
def unguarded(monkeypatch):
    """Turn off the first-use check, which would hide a fault by falling back to Rust."""
    monkeypatch.setattr(Routes, "_probe", lambda *_: None)


@functools.cache
def pair_of(name):
    if name == "qwen3" and not QWEN3.exists():
        pytest.skip("Qwen3's vocabulary is not here")
    stock = PreTrainedTokenizerFast.from_pretrained(QWEN3) if name == "qwen3" else text_tokenizer(name)
    return DNATokenizerFast.from_tokenizer(stock), stock


def pair_around(backend):
    stock = PreTrainedTokenizerFast(tokenizer_object=backend)
    return DNATokenizerFast.from_tokenizer(stock), stock


def assert_same(tok, stock, batch):
    found, expected = (side(batch, return_offsets_mapping=True) for side in (tok, stock))
    for key in ("input_ids", "offset_mapping"):
        assert [text for text, a, b in zip(batch, found[key], expected[key], strict=True) if a != b] == []


@pytest.mark.parametrize("name", [*STYLES, "qwen3"])
@pytest.mark.parametrize("chunk", [1, 5, 64, 15360])
def test_random_text_across_seams(name, chunk, chunking):
    tok, stock = pair_of(name)
    chunking(chunk, 2, 1, 64)
    batch = [random_text(chunk + seed, size) for seed in range(20) for size in (0, 2, 9, 200)]
    runs = ["1" * 200, " " * 300 + "\n" + " " * 300 + "x", "A" * 300 + "a", "'" * 99 + "s", "中" * 200]
    with on_kernels(tok):
        assert_same(tok, stock, [*batch, *runs, random_text(chunk, 9000), f"It is {dna(35_000)}s end"])


@pytest.mark.parametrize("name", STYLES)
def test_every_short_text_of_every_class(name):
    tok, stock = pair_of(name)
    batch = [*map("".join, itertools.product("'slLrE \n\t/!1中ǅʰ\u0316\0", repeat=3))]
    with on_kernels(tok):
        assert_same(tok, stock, [*batch, *map("".join, itertools.product("a1 \n\t!", repeat=5))])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen", "o200k", "deepseek"])
def test_every_character(name):
    tok, stock = pair_of(name)
    chars = [c for c in EVERY_CHARACTER if unicodedata.category(c) not in ("Cn", "Co") or ord(c) % 97 == 0]
    batch = ["".join(f"a{c}A{c}{c}1 {c}!'{c}" for c in chars[i : i + 16]) for i in range(0, len(chars), 16)]
    before, nfc = tok.explain().rust_rows, normalizers.NFC().normalize_str
    assert rows_of(tok.encode_flat(batch)) == stock(batch)["input_ids"]
    assert tok.explain().rust_rows - before == sum(name == "qwen" and nfc(text) != text for text in batch)


def test_only_rows_that_nfc_changes_go_to_rust(chunking):
    (tok, stock), generator = pair_of("qwen"), random.Random(0)
    pieces = [
        *"ex>éạ\u0301\u0316\u0323\u0338\u0344\u05b0\u05b1\u0e38\u0e48\u212b\uf900 \u1100\u1161\u11a8가",
        "\u0bc6\u0bbe",
    ]
    batch = ["".join(generator.choices(pieces, k=size)) for size in (2, 3, 4, 5) for _ in range(1500)]
    changed = sum(normalizers.NFC().normalize_str(text) != text for text in batch)
    for chunk in (2, 15360):
        chunking(chunk, 2, 1, 64)
        before = tok.explain().rust_rows
        assert_same(tok, stock, batch)
        assert 0 < tok.explain().rust_rows - before == changed < len(batch) - 1000


def test_a_word_in_the_vocabulary_ignores_the_merges_only_when_whole():
    tok, stock = pair_of("llama3")
    batch = ["龘", "龘龘", "中龘", "龘", "wholewhole", "Thewhole" * 6, "Thewhole" * 5 + "Thewholx"]
    with on_kernels(tok):
        assert_same(tok, stock, batch)
        assert [len(ids) == 1 for ids in tok(batch)["input_ids"]] == [1, 0, 0, 1, 1, 1, 0]


def test_dna_keeps_its_automaton_where_every_way_to_make_a_token_is_listed():
    spelled = sorted(pre_tokenizers.ByteLevel.alphabet()) + [a + b for a, b in trained_merges()]
    vocab = {token: id for id, token in enumerate(spelled)}
    ways = ((token[:i], token[i:]) for token in vocab for i in range(1, len(token)))
    model = models.BPE(vocab, [way for way in ways if vocab.keys() >= set(way)], ignore_merges=True)
    tok, stock = pair_around(with_splits(Tokenizer(model), [split(QWEN)]))
    with on_kernels(tok):
        assert_same(tok, stock, [f"a {dna(9000)}", " " + "A" * 5000, dna(9000, letters="ACGT" * 9 + "N")])
    assert len(tok._backend.encoder().routes.program.dna.table)


@pytest.mark.parametrize(
    "steps",
    [
        [split(r"'(?i:[sdmt]|ll|ve)|[^\r\n\p{L}\p{N}]?+\p{L}++| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s")],
        [
            split(r"[\p{Han}]+|[\p{L}&&[^\p{Han}]]+(?:'s)?|\x{20}\d{2,}"),
            pre_tokenizers.Split(".", "isolated"),
        ],
        [pre_tokenizers.Digits(individual_digits=False), split(r" ?[^(\s|[.,!?。，])]+")],
    ],
    ids=["possessive", "intersection", "digits"],
)
def test_relatives_of_the_known_patterns(steps, chunking):
    tok, stock = pair_around(text_backend(steps))
    chunking(9, 2, 1, 64)
    with on_kernels(tok):
        assert_same(tok, stock, [random_text(seed, 40) for seed in range(200)])


_repeats = st.sampled_from(["", "", "", "+", "?", "*", "{2}", "{1,3}", "{2,}"])
_atoms = st.sampled_from(["a", "b", "[ab]", "[^a]", ".", "a++", "b?+a", "[bc]*+."])
_regexes = st.recursive(
    _atoms,
    lambda inner: st.one_of(
        st.builds("(?:{}){}{}".format, inner, _repeats, inner),
        st.builds("{}(?:{}){}".format, inner, inner, _repeats),
        st.builds("{}|{}".format, inner, inner),
        st.builds("{}(?{}{})".format, inner, st.sampled_from("=!"), inner),
    ),
    max_leaves=5,
)


@settings(max_examples=5 * settings().max_examples)
@given(st.lists(_regexes, min_size=1, max_size=2))
def test_random_patterns_find_the_words_that_rust_does(regexes):
    patterns = [pattern._Pattern(regex, False) for regex in regexes]
    characters = {node.character for parsed in patterns for node in parsed.readers}
    matched = [{one for one in characters if pattern._matching(one, [char])[0]} for char in "abc"]
    backward, forward, cuts = splitter = pattern._splitter(patterns, matched)
    rust, independent = pre_tokenizers.Sequence([*map(split, regexes)]), splitter.independent()

    def starts(text):
        return [start for _, (start, _) in rust.pre_tokenize_str(text)]

    for kinds in itertools.product(range(3), repeat=5):
        text, state, found = "".join("abc"[kind] for kind in kinds), 0, []
        behind = [*itertools.accumulate(kinds[::-1], lambda after, kind: backward[kind, after], initial=0)]
        for position, here in enumerate(behind[:0:-1]):
            found += [position] * int(cuts[here, state])
            state = forward[here, state]
        assert found == starts(text)
        if independent[kinds[1], kinds[2]]:
            assert found == starts(text[:2]) + [2 + start for start in starts(text[2:])]


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (split(r"(?<=a)b"), "'(?<='"),
        (split(r"\bword"), r"'\\b'"),
        (split(r"^a"), "'^'"),
        (split(r"a+?"), "'+?'"),
        (split(r"(a)\1"), r"'\\1'"),
        (split(r"(?i:ss)"), "(?i:ss)"),
        (split(r"(?:ab)++"), "'++' after '(?:'"),
        (split(r"a*"), "can be empty"),
        (split(r"[ab]{9}a"), "more than 128 states"),
        (split(r"\p{L}+", removed=True), "a Split that removes text"),
        (pre_tokenizers.Split(Regex("a"), "merged_with_next"), "MergedWithNext"),
        (pre_tokenizers.Punctuation(), "Punctuation before ByteLevel"),
    ],
)
def test_what_the_compiler_does_not_know_is_named(step, named):
    tok, stock = pair_around(text_backend([step]))
    assert tok("a word, ab") == stock("a word, ab")
    (reason,) = tok.explain().reasons
    assert named in reason


@pytest.mark.parametrize("normalizer", [None, normalizers.NFC(), normalizers.Replace("a", "A")], ids=str)
def test_added_tokens_that_overlap(normalizer, chunking, monkeypatch):
    compiled = functools.cache(lambda *splits: pattern.compile_patterns(list(splits)))
    monkeypatch.setattr(byte_level, "compile_patterns", lambda splits: compiled(*splits))
    monkeypatch.setattr(byte_level, "_combining_classes", functools.cache(byte_level._combining_classes))
    letters = "aA<> é\u0301"
    options = {"normalized": st.booleans(), "lstrip": st.sampled_from([False, False, False, True])}
    tokens = st.builds(AddedToken, st.text(letters, min_size=1, max_size=3), **options)
    chunking(3, 2, 1, 64)

    @settings(max_examples=settings().max_examples // 2)
    @given(
        st.lists(
            tokens,
            min_size=1,
            max_size=4,
            unique_by=lambda t: unicodedata.normalize("NFC", t.content.upper()),
        )
    )
    def check(added):
        backend = text_backend([split(QWEN)])
        backend.normalizer = normalizer
        backend.add_tokens(added)
        tok, stock = pair_around(backend)
        assert_same(tok, stock, ["GT", *map("".join, itertools.product(letters, repeat=4))])
        assert tok.explain().kernel_rows

    check()


@pytest.mark.parametrize("name", ["qwen", "qwen3"])
def test_assistant_masks_and_the_token_of_each_character(name):
    tok, stock = pair_of(name)
    template = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}{% generation %}"
        "{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}<|im_end|>\n{% endfor %}"
    )
    chat = [
        {"role": "user", "content": f"基因 😀 {dna(300)}?"},
        {"role": "assistant", "content": "<think>是 é"},
    ]
    options = {"chat_template": template, "return_dict": True, "return_assistant_tokens_mask": True}
    for chats, more in (
        (chat, {}),
        (chat, {"return_tensors": "np", "tokenizer_kwargs": {"return_offsets_mapping": True}}),
        ([chat, chat * 2], {"truncation": True, "max_length": 200}),
    ):
        with on_kernels(tok):
            found = tok.apply_chat_template(chats, **options, **more)
        assert found.encodings.encodings is None  # so Rust has not run
        expected = stock.apply_chat_template(chats, **options, **more)
        assert outcome(dict, found) == outcome(dict, expected)
        assert found.tokens() == expected.tokens()
    batch = [random_text(seed, 30) for seed in range(9)]
    with on_kernels(tok):
        found = tok(batch, return_base_to_token=True)["base_to_token"]
    offsets = stock(batch, return_offsets_mapping=True)["offset_mapping"]
    for text, spans, owners in zip(batch, offsets, found, strict=True):
        right = np.full(len(text), -1)
        for token, (start, end) in enumerate(spans):
            right[start:end] = token
        assert owners == right.tolist()


def test_trimmed_offsets_come_from_rust():
    backend = text_backend([split(" ?[a-z]+")])
    backend.post_processor = processors.ByteLevel(trim_offsets=True)
    tok, stock = pair_around(backend)
    assert_same(tok, stock, ["the gene  gene"])
    assert tok.explain().reasons == {"post-processor: trim_offsets": 1}


def test_more_words_than_the_cache_holds_on_several_threads():
    tok, stock = pair_of("qwen")
    generator = random.Random(0)
    sizes = [generator.choice([3, 4, 4, 8, 15, 16, 17, 40]) for _ in range(200_000)]
    words = [" " + dna(size, seed % 150_000, "abcdefghijklmnopqrstuvwxyz") for seed, size in enumerate(sizes)]
    batch = ["".join(words[i : i + 1000]) for i in range(0, len(words), 1000)]
    expected = stock(batch)["input_ids"]
    with on_kernels(tok), ThreadPoolExecutor(3) as pool:
        assert all(rows_of(flat) == expected for flat in pool.map(tok.encode_flat, [batch] * 6))
    assert 1 <= len(tok._backend.encoder().routes.program.idle_caches) <= 3
