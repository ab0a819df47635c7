"""`tokenize_dataset` gives the values and types of the usual `map`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from hf_dnatok import tokenize_dataset
from hf_dnatok.batches import datasets as pipeline
from tests.batches.rules import token_labels
from tests.checkpoints import dna
from tests.equivalence import on_kernels, rust_form

datasets = pytest.importorskip("datasets")

ROWS = [dna(20 + 7 * seed, seed) for seed in range(20)] + ["", "ACé", "acNN"]
WINDOWS = {"truncation": True, "max_length": 12, "stride": 2, "return_overflowing_tokens": True}
FLAGS = dict.fromkeys(
    ("return_offsets_mapping", "return_special_tokens_mask", "return_token_type_ids", "return_length"), True
)


@pytest.fixture
def dataset():
    features = datasets.Features(
        {"sequence": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])}
    )
    return datasets.Dataset.from_dict(
        {"sequence": ROWS, "label": [len(row) % 2 for row in ROWS]}, features=features
    )


def usual(dataset, tok, map_options=None, **kwargs):
    return dataset.map(lambda batch: tok(batch["sequence"], **kwargs), batched=True, **map_options or {})


@pytest.mark.parametrize("name", ["bpe", "hyena", "byte-level"])
@pytest.mark.parametrize(
    "kwargs",
    [
        {},
        FLAGS | {"padding": True},
        {"truncation": True, "max_length": 9, "padding": "max_length"},
        {"split_special_tokens": True},
    ],
)
def test_same_as_the_usual_route(name, kwargs, dataset, load):
    tok = load(name)
    found, expected = (
        tokenize_dataset(dataset, tok, batch_size=8, **kwargs),
        usual(dataset, rust_form(tok), {"batch_size": 8}, **kwargs),
    )
    assert found.features == expected.features
    assert found.column_names == expected.column_names
    assert found.format == expected.format
    assert found[:] == expected[:]
    assert tok.explain().kernel_rows or "split_special_tokens" in kwargs or name == "byte-level"


def test_own_options_and_pairs(dataset, load):
    tok = load("bpe")
    kwargs = {"return_base_to_token": True, "return_soft_mask": True, "reverse_complement": True}
    found, expected = tokenize_dataset(dataset, tok, **kwargs), usual(dataset, tok, **kwargs)
    assert (found.features, found[:]) == (expected.features, expected[:])
    paired = tokenize_dataset(
        dataset.add_column("other", ROWS[::-1]), tok, pair_column="other", remove_columns="sequence"
    )
    assert paired["input_ids"][:] == tok(ROWS, ROWS[::-1])["input_ids"]
    assert "sequence" not in paired.column_names


@pytest.mark.parametrize("streaming", [False, True])
def test_other_columns_repeat_for_windows(streaming, dataset, load):
    tok = load("bpe")
    found = list(tokenize_dataset(dataset.to_iterable_dataset() if streaming else dataset, tok, **WINDOWS))
    expected = tok(ROWS, **WINDOWS)
    assert [row["input_ids"] for row in found] == expected["input_ids"]
    assert [row["sequence"] for row in found] == [ROWS[i] for i in expected["overflow_to_sample_mapping"]]


def test_dicts_streams_formats_and_processes(dataset, load):
    tok = load("bpe")
    expected = usual(dataset, rust_form(tok))
    tok(dna(500_000))
    assert (
        usual(dataset, tok, {"num_proc": 2})[:]
        == tokenize_dataset(dataset, tok, num_proc=2)[:]
        == expected[:]
    )
    splits = tokenize_dataset(datasets.DatasetDict(train=dataset, test=dataset.select([3, 1])), tok)
    assert isinstance(splits, datasets.DatasetDict)
    assert splits["test"][:] == expected.select([3, 1])[:]
    streamed = tokenize_dataset(dataset.to_iterable_dataset(), tok, batch_size=5)
    assert streamed.features == expected.features
    assert list(streamed) == list(usual(dataset.to_iterable_dataset(), tok)) == list(expected)
    untyped = datasets.IterableDataset.from_generator(lambda: ({"sequence": row} for row in ROWS))
    assert [row["input_ids"] for row in tokenize_dataset(untyped, tok)] == expected["input_ids"][:]
    formatted = tokenize_dataset(dataset.with_format("torch", columns=["label"]), tok)[0]
    assert formatted["input_ids"].tolist() == expected[0]["input_ids"]
    assert "sequence" not in formatted


def test_second_run_hits_the_cache(dataset, load, tmp_path):
    dataset.save_to_disk(tmp_path)
    first, second = load("bpe"), load("bpe")
    made = tokenize_dataset(datasets.load_from_disk(tmp_path), first, padding=True)
    again = tokenize_dataset(datasets.load_from_disk(tmp_path), second, padding=True)
    assert again.cache_files == made.cache_files
    assert second.explain().kernel_rows == 0 < first.explain().kernel_rows
    assert tokenize_dataset(datasets.load_from_disk(tmp_path), second).cache_files != made.cache_files


@pytest.mark.parametrize(
    "options", [{}, {"num_proc": 2}, {"remove_columns": "label"}, {"keep_in_memory": True}]
)
@pytest.mark.parametrize("rows", [range(len(ROWS)), range(2, 9), [5, 1, 2]], ids=len)
def test_a_dataset_on_disk_gives_what_map_does(options, rows, dataset, load, tmp_path):
    dataset.info.description = "promoters"
    dataset.save_to_disk(tmp_path / "raw")
    tok, stored = load("bpe"), datasets.load_from_disk(tmp_path / "raw").select(rows)
    found, expected = tokenize_dataset(stored, tok, **options), usual(stored, rust_form(tok), options)
    found.save_to_disk(tmp_path / "saved")
    for result in (found, pickle.loads(pickle.dumps(found)), datasets.load_from_disk(tmp_path / "saved")):
        assert (result.features, result.column_names) == (expected.features, expected.column_names)
        assert (result[:], result.info.description) == (expected[:], "promoters")
    assert tokenize_dataset(found, tok)[:] == usual(expected, rust_form(tok))[:]


def test_the_cache_file_holds_no_copy_of_the_sequences(dataset, load, tmp_path):
    dataset.save_to_disk(tmp_path)
    tokenize_dataset(datasets.load_from_disk(tmp_path), load("bpe"))
    (written,) = tmp_path.glob("cache-*")
    assert datasets.Dataset.from_file(str(written)).column_names[0] == "input_ids"


def test_more_values_than_one_list_array_holds(dataset, load, monkeypatch):
    tok = load("hyena")
    monkeypatch.setattr(pipeline, "_MAX_LIST_VALUES", 200)
    with on_kernels(tok):
        found = tokenize_dataset(dataset.select(range(20)), tok, **FLAGS)
    assert found[:] == usual(dataset.select(range(20)), tok, **FLAGS)[:]


def test_bad_input(load):
    tok = load("bpe")
    holed = datasets.Dataset(pa.table({"sequence": ["A"] * 12 + [None], "n": range(13)}))
    with pytest.raises(ValueError, match="row 12 of column 'sequence' is null"):
        tokenize_dataset(holed, tok, batch_size=5)
    with pytest.raises(ValueError, match="no column 'dna'"):
        tokenize_dataset(holed, tok, "dna")
    with pytest.raises(TypeError, match="int64"):
        tokenize_dataset(holed, tok, "n")


@pytest.mark.parametrize("form", ["memory", "disk", "stream"])
@pytest.mark.parametrize("kind", ["int8", "uint8", "bool", "float64"])
def test_labels_for_each_base_follow_their_windows(form, kind, load, tmp_path):
    tok, strands = load("bpe"), [number % 2 == 1 for number in range(len(ROWS))]
    labels = [np.arange(len(row)).astype(kind).tolist() for row in ROWS]
    columns = {
        "sequence": ROWS,
        "labels": pa.array(labels, pa.list_(pa.type_for_alias(kind))),
        "target": [[1, 0]] * len(ROWS),
    }
    rows = datasets.Dataset(pa.table(columns))
    if form == "disk":
        rows.save_to_disk(tmp_path)
        rows = datasets.load_from_disk(tmp_path)
    kwargs = WINDOWS | {"reverse_complement": strands}
    found = tokenize_dataset(
        rows.to_iterable_dataset() if form == "stream" else rows,
        tok,
        batch_size=7,
        pooling="middle",
        **kwargs,
    )
    expected = tok(ROWS, return_offsets_mapping=True, **kwargs)
    assert "offset_mapping" not in found.column_names
    assert [(row["labels"], row["target"]) for row in found] == [
        (token_labels(labels[sample], offsets, strands[sample]), [1, 0])
        for sample, offsets in zip(
            expected["overflow_to_sample_mapping"], expected["offset_mapping"], strict=True
        )
    ]


@pytest.mark.filterwarnings("ignore:.*must share a token")
def test_saying_which_labels_are_for_bases(load):
    tok, tracks = load("kmers"), [[n, -n] for n in range(6)]
    rows = datasets.Dataset.from_dict({"sequence": ["ACGTAC"], "labels": [[*range(6)]], "tracks": [tracks]})
    assert tokenize_dataset(rows, tok)[0]["labels"] == [*range(6)]
    assert tokenize_dataset(rows, tok, base_labels=False, **WINDOWS)[0]["labels"] == [*range(6)]
    other = tokenize_dataset(rows.add_column("label", [[1, 0]]), tok, **WINDOWS)[0]
    assert (other["labels"], other["label"]) == ([-100, 1, 4, 5], [1, 0])
    assert tokenize_dataset(rows, tok, base_labels=True)[0]["labels"] == [-100, 1, 4, 5]
    found = tokenize_dataset(rows, tok, base_labels="tracks")[0]
    assert (found["labels"], found["tracks"]) == ([*range(6)], [[-100, -100], [1, -1], [4, -4], [5, -5]])
    for labels, options, message in (
        ([[0, 1]] * 200 + [[0]], WINDOWS, "row 200 has 2 bases but 1 labels"),
        ([[0, None]], WINDOWS, "null among its labels"),
        ([1], {"base_labels": True}, "row 0 has 2 bases but no list"),
        ([[0, 1]], {"base_labels": "tags"}, "no column 'tags'"),
        ([[0, 1]], {"base_labels": True, "pair_column": "sequence"}, "pair_column"),
    ):
        rows = datasets.Dataset.from_dict({"sequence": ["AC"] * len(labels), "labels": labels})
        with pytest.raises(ValueError, match=message):
            tokenize_dataset(rows, tok, batch_size=64, **options)


def test_a_dataset_in_memory_gives_what_one_on_disk_does(dataset, load, tmp_path):
    tok, options = load("bpe"), {"padding": True, "batch_size": 5, "remove_columns": "sequence"}
    dataset.save_to_disk(tmp_path)
    found, expected = (
        tokenize_dataset(rows.shuffle(0).with_format("numpy"), tok, **options)
        for rows in (dataset, datasets.load_from_disk(tmp_path))
    )
    assert (found.features, found.format, found.to_dict()) == (
        expected.features,
        expected.format,
        expected.to_dict(),
    )
    prints = [tokenize_dataset(dataset, tok, padding=padding)._fingerprint for padding in (True, True, False)]
    assert prints[0] == prints[1] != prints[2]


def test_the_gate_hears_of_the_whole_dataset(dataset, load, monkeypatch):
    tok, heard = load("bpe"), []
    monkeypatch.setattr(tok._backend.encoder().gate, "ready", lambda size, rows, **_: heard.append(rows))
    tokenize_dataset(dataset, tok, batch_size=5)
    assert heard[:2] == [len(ROWS), 5]


@pytest.mark.parametrize("streaming", [False, True])
def test_other_columns_keep_their_features(streaming, load):
    columns = {
        "sequence": (datasets.Value("large_string"), "GATTACA" * 9),
        "grid": (datasets.Array2D((1, 2), "int8"), [[1, 2]]),
        "source": ({"kind": datasets.ClassLabel(names=["a", "b"])}, {"kind": 1}),
        "pair": (datasets.List(datasets.Value("int32"), length=2), [3, 4]),
    }
    features = datasets.Features({name: feature for name, (feature, _) in columns.items()})
    row = {name: value for name, (_, value) in columns.items()}
    rows = datasets.Dataset.from_list([row], features)
    found = tokenize_dataset(rows.to_iterable_dataset() if streaming else rows, load("bpe"), **WINDOWS)
    assert {name: found.features[name] for name in columns} == features
    assert [{name: window[name] for name in columns} for window in found][:2] == [row] * 2


@pytest.mark.parametrize("name", ["seq", "Sequence", "text"])
def test_the_column_is_found_as_the_collator_finds_it(name, load):
    tok, rows = load("bpe"), datasets.Dataset.from_dict({"id": ["a"], name: ["GATTACA"]})
    for dataset in (rows, rows.to_iterable_dataset()):
        assert next(iter(tokenize_dataset(dataset, tok)))["input_ids"] == tok.encode("GATTACA")


@pytest.mark.parametrize(
    "transform",
    [
        lambda batch: batch | {"sequence": [row[::-1] for row in batch["sequence"]]},
        lambda batch: {"sequence": ["ACGT" * label for label in batch["label"]]},
    ],
)
def test_a_transform_is_applied_as_map_applies_it(transform, dataset, load):
    tok, shown = load("bpe"), dataset.with_transform(transform)
    found, expected = tokenize_dataset(shown, tok, batch_size=5), usual(shown, rust_form(tok))
    assert found.with_format(None)[:] == expected.with_format(None)[:] != usual(dataset, tok)[:]
    assert found[:] == expected[:]


def test_the_private_names_of_datasets_are_there(dataset):
    assert dataset._indices is None
    assert dataset.shuffle(0)._indices is not None
    assert dataset.to_iterable_dataset().with_format("numpy")._formatting.format_type == "numpy"
