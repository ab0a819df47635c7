"""Each kind of item, option and task, against plain calls."""

import copy
import dataclasses
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import DataCollatorWithFlattening, DataCollatorWithPadding, LlamaConfig, LlamaForCausalLM

from hf_dnatok import DNACollator, GenomeWindows, read_sequences, stream
from hf_dnatok.corpus import Job, Options, encode_corpus
from hf_dnatok.hf.calls import sequence_encoder
from tests.batches import rules
from tests.checkpoints import dna
from tests.cuda.emulator import emulated
from tests.equivalence import comparable, on_kernels, rust_form

ROWS = [dna(40 + 9 * seed, seed, "ACGTACGTacgt") for seed in range(5)] + ["AC" + "N" * 14 + "gtR", "A"]
KINDS = ["bpe", "bpe-gaps", "bpe-prefix", "kmers", "spaced-kmers", "hyena", "blocks", "byte-level"]
sequences = st.lists(st.text("ACGTacgt", max_size=30) | st.sampled_from(["N", "N" * 11]), max_size=4).map(
    "".join
)
batches = st.lists(sequences.filter(bool), min_size=1, max_size=5)


def same(found, expected):
    assert {key: comparable(value) for key, value in found.items()} == {
        key: comparable(value) for key, value in expected.items()
    }


@pytest.fixture(scope="module", params=KINDS)
def pair(request, load):
    tok = load(request.param, molecule="dna" if request.param == "byte-level" else None)
    return tok, rules.prepared(tok)


@pytest.fixture(scope="module")
def hyena(load):
    return load("hyena", raw_sequence=True)


def test_every_kind_of_item(load, tmp_path):
    tok, path = load("bpe"), tmp_path / "a.fa"
    path.write_text("".join(f">r{number}\n{row}\n" for number, row in enumerate(ROWS)))
    windows = GenomeWindows(path, 1000, max_n=None)
    expected = rust_form(tok)([row.upper() for row in ROWS], padding=True, return_tensors="pt")
    ids = tok([row.upper() for row in ROWS])["input_ids"]
    for items in (
        ROWS,
        windows[:],
        list(windows),
        list(read_sequences(path)),
        [row.encode() for row in ROWS],
        pa.array(ROWS),
        np.array(ROWS),
        [{"Seq": row, "name": "x", "gc": 0.5, "label": None} for row in ROWS],
        {"sequence": ROWS},
    ):
        with on_kernels(tok), warnings.catch_warnings(action="error"):
            same(DNACollator(tok)(items), expected)
    for form in (list, tuple, np.array, torch.tensor, lambda row: np.array(row, np.uint16)):
        same(DNACollator(tok)([form(row) for row in ids]), expected)
        same(DNACollator(tok)([{"input_ids": form(row), "sequence": "A"} for row in ids]), expected)
    same(DNACollator(tok)(expected), expected)
    same(DNACollator(tok, column="dna")([{"input_ids": [5], "dna": row} for row in ROWS]), expected)


@given(
    rows=batches,
    max_length=st.none() | st.integers(3, 40),
    multiple=st.sampled_from([None, 8]),
    sides=st.tuples(*[st.sampled_from(["left", "right"])] * 2),
    fixed=st.booleans(),
    special=st.booleans(),
)
def test_shapes_are_those_of_a_call(pair, rows, max_length, multiple, sides, fixed, special):
    tok, plain = pair
    tok.truncation_side = plain.truncation_side = sides[0]
    max_length = max_length and max_length + -max_length % (multiple or 1)
    options = {"max_length": max_length, "pad_to_multiple_of": multiple, "padding_side": sides[1]}
    options |= {"padding": "max_length" if fixed and max_length else True, "add_special_tokens": special}
    expected = plain(rows, truncation=bool(max_length), return_tensors="np", **options)
    if expected["input_ids"].size:
        collator = DNACollator(tok, return_tensors="np", **options)
        same(collator(rows), expected)
        same(collator(plain(rows, add_special_tokens=special)["input_ids"]), expected)
    tok.truncation_side = plain.truncation_side = "right"


@given(rows=batches, reverse=st.booleans(), max_length=st.none() | st.integers(3, 20), left=st.booleans())
def test_base_labels_and_weights_follow_strand_and_truncation(pair, rows, reverse, max_length, left):
    tok, plain = pair
    tok.truncation_side = plain.truncation_side = "left" if left else "right"
    items = [{"sequence": row, "labels": list(range(n, n + len(row)))} for n, row in enumerate(rows)]
    options = {"max_length": max_length, "reverse_complement": reverse, "pooling": "middle"}
    batch = DNACollator(tok, repeat_weight=0.25, **options)(items)
    texts = list(map(rules.flipped, rows)) if reverse else rows
    options = {"return_offsets_mapping": True, "return_soft_mask": True, "return_attention_mask": True}
    expected = plain(texts, padding=True, truncation=bool(max_length), max_length=max_length, **options)
    tok.truncation_side = plain.truncation_side = "right"
    assert batch["input_ids"].tolist() == expected["input_ids"]
    assert batch["labels"].tolist() == [
        rules.token_labels(item["labels"], offsets, reverse)
        for item, offsets in zip(items, expected["offset_mapping"], strict=True)
    ]
    weights = (1 - 0.75 * np.array(expected["soft_mask"])) * expected["attention_mask"]
    np.testing.assert_allclose(batch["loss_weight"], weights, atol=1e-6)


def test_base_labels_by_hand(load):
    tok, row = load("kmers"), "ACGTtgcaGG"
    same(
        DNACollator(tok, repeat_weight=0.1, pooling="middle")([(row, range(10)), ("A", [7])]),
        tok([row.upper(), "A"], padding=True, return_tensors="pt")
        | {
            "labels": torch.tensor([[-100, 1, 5, 8, 9], [-100, 7, -100, -100, -100]]),
            "loss_weight": torch.tensor([[1, 1, 1 + np.float32(-0.9), 1, 1], [1, 1, 0, 0, 0]]).float(),
        },
    )
    tracks = torch.arange(20.0).reshape(10, 2)
    labels = DNACollator(tok, reverse_complement=1)([{"sequence": row, "label": tracks}])["labels"]
    assert labels.tolist() == [[[-100, -100], [15, 16], [7, 8], [2, 3], [0, 1]]]
    flags = DNACollator(tok)([{"sequence": row, "labels": np.arange(10) > 4}])["labels"]
    assert flags.tolist() == [[-100, 0, 1, 1, 1]]


def test_strands_are_drawn_for_each_row(load):
    tok, rows = load("hyena"), [dna(30, seed) for seed in range(2000)]
    items = [{"sequence": row, "labels": np.arange(30)} for row in rows]
    batch = DNACollator(tok, reverse_complement=0.3)(items)
    reverse = (batch["labels"][:, 0] == 29).tolist()
    assert 500 < sum(reverse) < 700
    assert batch["input_ids"].tolist() == tok(rows, reverse_complement=reverse)["input_ids"]


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([1, 0], torch.int64),
        ([np.uint8(1), np.uint8(0)], torch.int64),
        ([1, 0.5], torch.float32),
        ([torch.tensor(1), torch.tensor(0)], torch.int64),
        ([[1.0, 0.0, 1.0], [0.0, 0.0, 1.0]], torch.float32),
    ],
)
def test_labels_of_whole_rows(labels, dtype, load):
    collator, rows = DNACollator(load("bpe"), reverse_complement=0.5), ["ACG", "GATTACA"]
    for items in (
        [{"sequence": row, "label": label} for row, label in zip(rows, labels, strict=True)],
        [{"input_ids": [1, 9, 9, 2], "labels": label} for label in labels],
        [SimpleNamespace(sequence=row, label=label) for row, label in zip(rows, labels, strict=True)],
        list(zip(rows, labels, strict=True)),
    ):
        flips = 0 if isinstance(items[0], dict) and "input_ids" in items[0] else 0.5
        found = dataclasses.replace(collator, reverse_complement=flips)(items)["labels"]
        assert (found.dtype, found.tolist()) == (dtype, np.array(labels).tolist())


def test_a_vector_as_long_as_its_sequence(load):
    assert DNACollator(load("bpe"), base_labels=False)([("ACG", [1, 0, 1])])["labels"].tolist() == [[1, 0, 1]]


@pytest.mark.parametrize("side", ["left", "right"])
def test_tokenized_rows_keep_their_columns_in_step(side, load):
    tok = load("bpe", padding_side=side)
    encoded = tok(ROWS[:5], ROWS[2:], return_token_type_ids=True, padding="max_length", max_length=128)
    items = [{key: rows[n] for key, rows in encoded.items()} | {"label": n} for n in range(5)]
    same(DNACollator(tok)(items), DataCollatorWithPadding(rust_form(tok))(items))
    items = [
        {"input_ids": [1, 7, 8, 9, 2], "labels": [-100, 0, 1, 2, -100]},
        {"input_ids": [7], "labels": [3]},
    ]
    padding = [3, -100, -100, -100][:: 1 if side == "right" else -1]
    assert DNACollator(tok, max_length=4)(items)["labels"].tolist() == [[-100, 0, 1, -100], padding]


@pytest.mark.parametrize(("name", "letters"), [("hyena", "ACGTN"), ("rna", "ACGU"), ("rna", "ACGT")])
def test_single_bases_flip_as_ids(name, letters, load):
    tok = load(name, raw_sequence=True)
    rows = [dna(20 + seed, seed, letters + letters.lower()) for seed in range(9)]
    items = [tok(row, return_soft_mask=True, return_tensors="np") for row in rows]
    items = [{key: value[0] for key, value in item.items()} for item in items]
    before, padded = (
        copy.deepcopy(items),
        tok(rows, padding=True, return_soft_mask=True, return_attention_mask=False),
    )
    collator = DNACollator(tok, "mlm", reverse_complement=0.5, repeat_weight=0, max_length=24)
    found, _ = collator(items), torch.manual_seed(0)
    same(found, collator(rows))
    torch.manual_seed(0)
    same(found, collator(padded))
    np.testing.assert_equal(items, before)


def test_only_the_ends_are_padding(load):
    rows = [{"input_ids": [3, 7, 3, 8], "attention_mask": [0, 1, 0, 1]}]
    batch = DNACollator(load("bpe"))(rows)
    assert (batch["input_ids"].tolist(), batch["attention_mask"].tolist()) == ([[7, 3, 8, 3]], [[1, 0, 1, 0]])


def test_shards(load, folder_of, tmp_path):
    path = tmp_path / "a.fa"
    path.write_text(f">a\n{dna(700, 0, 'ACGTacgt')}\n")
    encode_corpus(Job(folder_of("bpe"), [path], Options(window=150, soft_mask=True)), tmp_path / "out")
    collator = DNACollator(load("bpe"), "causal", repeat_weight=0.1)
    table, expected = pq.read_table(tmp_path / "out"), collator(GenomeWindows(path, 150)[:])
    for form in (list, np.array, torch.tensor):
        rows = [
            row | {key: form(row[key]) for key in ("input_ids", "soft_mask")} for row in table.to_pylist()
        ]
        same(collator(rows), expected)


def test_causal_labels(pair):
    tok, plain = pair
    expected = plain(ROWS, padding=True, return_tensors="pt", return_attention_mask=True)
    frame = set(plain("")["input_ids"])
    ids = expected["input_ids"]
    kept = (
        ids.clone()
        .apply_(lambda id: id in frame or id == tok.vocab.get("_") or rules.is_bases(tok, id))
        .bool()
    )
    padded = [{"input_ids": row} for row in ids]
    for items in (ROWS, plain(ROWS)["input_ids"], expected, padded):
        batch = DNACollator(tok, "causal")(items)
        assert torch.equal(batch["input_ids"], ids)
        assert torch.equal(batch["labels"], ids.where(kept & expected["attention_mask"].bool(), -100))


def test_the_end_is_learned_where_it_also_pads(load):
    tok = load("hyena", padding_side="right")
    tok.pad_token = tok.eos_token
    for items in (["AC", "A"], [[7, 8, 1], [7, 1]]):
        assert DNACollator(tok, "causal")(items)["labels"].tolist() == [[7, 8, 1], [7, 1, -100]]


def test_a_vocabulary_with_no_special_token(load):
    tok = load("bytes", padding_side="left")
    batch = DNACollator(tok, "causal")(["acN", "G"])
    assert batch["input_ids"].tolist() == [[65, 67, 78], [71, 0, 0]]
    assert batch["labels"].tolist() == [[65, 67, -100], [71, -100, -100]]
    assert batch["attention_mask"].tolist() == [[1, 1, 1], [1, 0, 0]]
    assert DNACollator(tok)(["AC", "GT"])["input_ids"].tolist() == [[65, 67], [71, 84]]
    with pytest.raises(ValueError, match="no pad token"):
        DNACollator(tok)(["AC", "G"])
    with pytest.raises(ValueError, match="needs a mask token"):
        DNACollator(tok, "mlm")


def test_one_packed_row_is_that_of_transformers(load):
    tok, rows = load("bpe"), [row.upper() for row in ROWS[:5]]
    flattening = DataCollatorWithFlattening(return_flash_attn_kwargs=True, return_seq_idx=True)
    expected = flattening([tok(row) for row in rows]) | {"use_cache": False}
    same(DNACollator(tok, "causal", pack=True)(rows), expected)
    expected["position_ids"] += 2
    same(DNACollator(tok, "causal", pack=True, position_ids_start=2)(tok(rows, padding=True)), expected)


@given(rows=st.lists(st.text("ACGTacgt", max_size=25), min_size=1, max_size=6), width=st.integers(1, 30))
def test_packing_fills_rows_and_drops_nothing(hyena, rows, width):
    tok = hyena
    batch = DNACollator(tok, "causal", pack=True, max_length=width, repeat_weight=0)(rows)
    ids, labels, positions, starts = [], [], [], []
    encoded = tok(rows)["input_ids"]
    padding = [tok.pad_token_id] * (-sum(map(len, encoded)) % width)
    for row in [*encoded, padding]:
        for column, id in enumerate(row):
            starts += [len(ids)] * (column == 0 or len(ids) % width == 0)
            positions.append(len(ids) - starts[-1])
            labels.append(id if positions[-1] and row is not padding else -100)
            ids.append(id)
    assert batch["input_ids"].shape == (len(ids) // width, width)
    found = (batch[key].ravel().tolist() for key in ("input_ids", "labels", "position_ids", "cu_seq_lens_k"))
    assert [*found, batch["max_length_q"]] == [
        ids,
        labels,
        positions,
        [*starts, len(ids)],
        max(positions) + 1,
    ]
    weights = [float(not base.islower()) for row in rows for base in row + "$"]
    assert batch["loss_weight"].ravel().tolist() == weights + [0] * len(padding)


def test_packed_sequences_do_not_see_each_other(load):
    tok = load("bpe")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=len(tok), initializer_range=0.5))
    batch = DNACollator(tok, "causal", pack=True, max_length=32)(ROWS)
    ids, logits, edges = (
        batch["input_ids"].ravel(),
        model(**batch).logits.flatten(0, 1),
        batch["cu_seq_lens_q"],
    )
    alone = [model(part[None]).logits[0] for part in ids.split(edges.diff().tolist())]
    torch.testing.assert_close(logits, torch.cat(alone), atol=1e-4, rtol=0)


def test_kmers_that_the_vocabulary_leaves_open(load):
    tok = load("codons")
    with pytest.raises(ValueError, match='kmers="adjacent"'):
        DNACollator(tok)(["ATGGCC"])
    batch = DNACollator(tok, kmers="adjacent", trim_to_kmers="left", pooling="middle")(
        [("cAUGgcc", range(7))]
    )
    assert batch["input_ids"].tolist() == [tok.encode("ATG GCC")]
    assert batch["labels"].tolist() == [[-100, 2, 5, -100]]


@pytest.mark.parametrize("task", ["mlm", "causal", None])
def test_the_same_batches_before_the_kernels_are_ready(task, load, monkeypatch):
    items = [(row, np.arange(len(row)) // 30) for row in ROWS]
    options = {"task": task, "reverse_complement": 0.5, "max_length": 12}
    expected, tok = DNACollator(load("bpe-gaps", validate=True), **options)(items), load("bpe-gaps")
    monkeypatch.setattr(sequence_encoder(tok).encoder.gate, "ready", lambda *_, **__: False)
    torch.manual_seed(0)
    same(DNACollator(tok, **options)(items), expected)
    assert tok.explain().early_rows == len(ROWS)


def test_copies_make_the_same_batches(load):
    collator = DNACollator(load("spaced-kmers"), "mlm", reverse_complement=0.5, repeat_weight=0.1)
    fresh, expected = pickle.dumps(collator), collator(ROWS)
    assert len(pickle.dumps(collator)) == len(fresh)
    for other in (pickle.loads(fresh), copy.deepcopy(collator)):
        torch.manual_seed(0)
        same(pickle.loads(pickle.dumps(other(ROWS))), expected)


@pytest.mark.parametrize("threshold", [0, 1 << 20])
def test_tensors_are_on_the_host_whatever_the_device(threshold, load):
    options = {"task": "mlm", "reverse_complement": 0.5, "repeat_weight": 0.1}
    expected = DNACollator(load("bpe"), **options)(ROWS)
    with emulated():
        torch.manual_seed(0)
        batch = DNACollator(load("bpe", device="cuda", gpu_threshold=threshold), **options)(ROWS)
        assert not any(tensor.is_cuda for tensor in batch.values())
        same(batch, expected)


@pytest.mark.parametrize(
    ("options", "items", "message"),
    [
        ({"task": "clm"}, ROWS, "task must be one of"),
        ({"mlm_probability": 15}, ROWS, "mlm_probability must be a chance"),
        ({"reverse_complement": None}, ROWS, "reverse_complement must be a chance"),
        ({"mask_replace_prob": 1}, ROWS, "more than 1"),
        ({"span": 0}, ROWS, "span must be an integer"),
        ({"repeat_weight": -1}, ROWS, "repeat_weight must be"),
        ({"pack": True}, ROWS, 'for task="causal"'),
        ({"max_length": 2}, ROWS, "must exceed the 2 special tokens"),
        ({"truncation": True}, ROWS, "needs max_length"),
        ({"max_length": 12, "pad_to_multiple_of": 8}, ROWS, "must be a multiple"),
        ({"padding": False}, ROWS, "need padding=True"),
        ({"padding": "max_length", "max_length": 8, "truncation": False}, ROWS, "row 4 has"),
        ({}, [], "empty"),
        ({}, "ACGT", "not one string"),
        ({}, ["A", None], "row 1 must be a str"),
        ({}, [None, "A"], "row 0"),
        ({}, [{}, {}], "remove_unused_columns=False"),
        ({}, [{"label": 1}], "remove_unused_columns=False"),
        ({"column": "dna"}, [{"sequence": "A"}], "no column 'dna'"),
        ({}, [{"sequence": "A"}, {"seq": "A"}], "row 1 has no 'sequence'"),
        ({}, [("A", 1), "ACG"], "row 1"),
        ({}, [("A", "C")], "row 0 must have numbers as its labels"),
        ({}, [("A", 1), ("C", None)], "row 1 must have numbers"),
        ({}, [("AC", [1, 2]), ("ACG", [1, 2]), ("A", [1])], "row 1 has 3 bases but 2 labels"),
        ({}, [("AC", [1]), ("ACG", [1, 2])], "rows 0 and 1 have the shapes"),
        ({"base_labels": True}, [("AC", 1)], "no list of labels"),
        ({}, [[5], [6, 10**6]], "row 1 has the id 1000000"),
        ({}, [[5, -100]], "row 0 has the id -100"),
        ({}, [[5.5]], "must be integers"),
        ({}, [{"input_ids": [5], "attention_mask": [1, 1]}], "row 0 has 1 input_ids but 2 values"),
        ({"repeat_weight": 0.1}, [{"input_ids": [5]}], "--soft-mask.*remove_unused_columns"),
        ({"reverse_complement": 0.01}, [[5]], "--both-strands"),
        ({"pooling": "sum"}, [("A", [1])], "pooling must be one of"),
        ({"pooling": "max"}, [("AC", 1)], "no list of labels"),
        ({"pooling": "max"}, [[5]], "pooling needs sequence"),
        ({"pooling": "max", "task": "mlm"}, ["A"], "own labels"),
        ({"pooling": "max", "vector_labels": "bins"}, [("A", [1])], "do not go with"),
        ({"vector_labels": "bins", "max_length": 9}, [("A", [1])], "truncation=False"),
        ({"vector_labels": "bins"}, [("A", 1)], "needs a vector"),
        ({"repeat_probability": 0.1}, ["A"], "is for task"),
        ({"seed": "0"}, ["A"], "seed must be an integer"),
    ],
)
def test_bad_input(options, items, message, load):
    with pytest.raises((TypeError, ValueError), match=message):
        DNACollator(load("bpe"), **options)(items)


def test_bad_tokenizers(load):
    with pytest.raises(TypeError, match="from_tokenizer"):
        DNACollator(rust_form(load("bpe")))
    with pytest.raises(ValueError, match="protein"):
        DNACollator(load("protein"), reverse_complement=0.5)


def test_a_table_is_refused_and_its_columns_are_read_by_position(load):
    pandas, tok = pytest.importorskip("pandas"), load("bpe")
    columns, collator = {"sequence": ROWS[:2], "label": [4, 5]}, DNACollator(tok)
    frame = pandas.DataFrame(columns, index=[7, 3])
    same(collator(dict(frame)), collator(columns))
    same(collator(frame["sequence"]), collator(ROWS[:2]))
    calls = [tok.encode_flat, lambda rows: tok.encode_windows(rows, 8), lambda rows: stream(tok, rows)]
    for table in (frame, pa.table(columns), columns):
        for call in calls + [collator] * (table is not columns):
            with pytest.raises(TypeError, match="pass one of its columns"):
                call(table)
