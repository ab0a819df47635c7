"""`tokenize_dataset` gives the values and types of the usual `map`."""

import pyarrow as pa
import pytest

from hf_dnatok import datasets as pipeline
from hf_dnatok import tokenize_dataset
from tests.checkpoints import dna
from tests.equivalence import on_kernels, rust_form

datasets = pytest.importorskip("datasets")

ROWS = [dna(20 + 7 * seed, seed) for seed in range(20)] + ["", "ACé", "acNN"]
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
    kwargs = {"truncation": True, "max_length": 12, "stride": 2, "return_overflowing_tokens": True}
    found = list(tokenize_dataset(dataset.to_iterable_dataset() if streaming else dataset, tok, **kwargs))
    expected = tok(ROWS, **kwargs)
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
