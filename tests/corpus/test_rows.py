"""The rows of the output, against a plain loop over the Rust tokenizer."""

import dataclasses
import functools
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import DNATokenizerFast
from hf_dnatok.corpus import Counts, Job, Options, spans
from hf_dnatok.corpus import recipe as recipes
from hf_dnatok.corpus import shards as making
from hf_dnatok.corpus.inputs import Inputs
from hf_dnatok.corpus.other_columns import OtherColumns
from hf_dnatok.corpus.recipe import Recipe
from hf_dnatok.corpus.tasks import labels_of, plan_tasks
from hf_dnatok.files.listing import list_inputs
from tests.corpus.helpers import fasta, genome, reference, reverse_complement
from tests.equivalence import on_kernels
from tests.files.helpers import quick, tiny
from tests.shared import SHARED, needs_shared

SEQUENCES = st.lists(st.sampled_from([*"ACGTacgtN", "AAAAAAA", "NNNNN", "ACGTACGC"]), max_size=40).map(
    "".join
)
load = functools.cache(DNATokenizerFast.from_pretrained)


def records_of(job, recipe, scratch):
    files = list_inputs(job.inputs)
    (task,) = plan_tasks(files, labels_of(files), None)
    return Inputs(job, recipe.spelling, scratch).records(task, OtherColumns("", settled=True))


def encoded(job, scratch):
    recipe = Recipe(load(job.model), job.options)
    with on_kernels(recipe.tokenizer):
        batches = records_of(job, recipe, scratch)
        parts = [part for records in batches for part in making.ShardRows(recipe, records)]
    rows = [tuple(row.values())[1:6] for part in parts for row in part.table.to_pylist()]
    return rows, sum((part.counts for part in parts), Counts())


def cuts(length, size, overlap):
    starts = range(0, max(length - overlap, 1), size - overlap) if size else [0]
    return [(start, min(start + (size or length), length)) for start in starts]


def within(start, end, strand, first, last):
    return (start + first, start + last) if strand == "+" else (end - last, end - first)


def expected(rust, records, intervals, options):
    head, tail = ([1], [2]) if options.special_tokens else ([], [])
    room = options.max_length and options.max_length - len(head + tail)
    for name, *interval, own in intervals:
        for window in cuts(interval[1] - interval[0], options.window, options.overlap):
            start, end = within(*interval, own, *window)
            text = records[name][start:end] if options.keep_case else records[name][start:end].upper()
            for strand in (own, "+-"[own == "+"])[: 1 + options.both_strands]:
                tokens = rust.encode(
                    text if strand == "+" else reverse_complement(text), add_special_tokens=False
                )
                ids, offsets = tokens.ids, tokens.offsets or [(0, 0)]
                for a, b in cuts(len(ids), room, options.overlap):
                    place = within(start, end, strand, offsets[a][0], offsets[b - 1][1])
                    yield name, *place, strand, head + ids[a:b] + tail


@st.composite
def cases(draw):
    records = {
        f"r{i}": sequence for i, sequence in enumerate(draw(st.lists(SEQUENCES, min_size=1, max_size=5)))
    }
    intervals = []
    for name in draw(st.lists(st.sampled_from(list(records)), max_size=5)):
        ends = sorted(draw(st.integers(0, len(records[name]))) for _ in range(2))
        intervals.append((name, *ends, draw(st.sampled_from("+-"))))
    unit, size = draw(st.sampled_from([None, "window", "max_length"])), draw(st.integers(3, 12))
    options = Options(
        **({unit: size, "overlap": draw(st.integers(0, size - 3))} if unit else {}),
        **{flag: draw(st.booleans()) for flag in ("both_strands", "special_tokens", "keep_case")},
        max_n=draw(st.sampled_from([None, 0, 0.5])),
    )
    return records, intervals, options


@pytest.mark.parametrize("kind", ["bpe", "marked", "kmer"])
@quick
@given(case=cases(), batch_size=st.sampled_from([20, 1000]))
def test_every_combination_of_options(models, tmp_path_factory, kind, case, batch_size):
    records, intervals, options = case
    folder, bed = tmp_path_factory.getbasetemp(), None
    if intervals:
        (bed := folder / "a.bed").write_text(
            "".join(f"{n}\t{a}\t{b}\t\t0\t{s}\n" for n, a, b, s in intervals)
        )
    with tiny(bases=batch_size, records=7), mock.patch.object(spans, "MARGIN", 8):
        rows, counts = encoded(Job(models[kind], [fasta(folder / "a.fa", records)], options, bed), folder)

    intervals = intervals or [(name, 0, len(sequence), "+") for name, sequence in records.items()]
    every = list(expected(reference(models[kind]), records, intervals, options))
    limit = 1 if options.max_n is None else options.max_n
    kept = [row for row in every if records[row[0]][row[1] : row[2]].count("N") <= limit * (row[2] - row[1])]
    assert rows == kept
    ids = [token for row in kept for token in row[4]]
    bases = sum(end - start for _, start, end, _ in intervals)
    assert dataclasses.replace(counts, unknown_bases=0, stray_bases=0, stray_letters="") == Counts(
        len(intervals), bases, len(kept), len(ids), ids.count(0), len(every) - len(kept)
    )
    if options.max_n is None:  # These vocabularies have one unknown token for each unknown letter.
        text = "".join(records[name][start:end] for name, start, end, _ in intervals)
        lower, gaps = sum(map(str.islower, text)) * options.keep_case, text.count("N") * (kind != "kmer")
        assert (counts.unknown_bases, counts.stray_bases) == (lower + gaps, lower)


@pytest.mark.parametrize(("kind", "longest_call"), [("bpe", 1020), ("kmer", 1020), ("marked", 20_000)])
def test_a_chromosome_goes_in_pieces_unless_its_start_is_marked(models, tmp_path, kind, longest_call):
    job = Job(models[kind], [fasta(tmp_path / "a.fa", genome(1, 20_000))], Options(max_length=16))
    whole = encoded(job, tmp_path)
    spy = mock.patch.object(Recipe, "tokenize", autospec=True, side_effect=Recipe.tokenize)
    with tiny(1000, bases=1000), mock.patch.object(spans, "MARGIN", 50), spy as calls:
        assert encoded(job, tmp_path) == whole
    assert max(call.args[4].lengths[0] for call in calls.call_args_list) == longest_call


@pytest.mark.parametrize("kind", ["bpe-gaps", "kmers", "spaced-kmers", "blocks", "bytes"])
@given(
    records=st.lists(
        st.tuples(SEQUENCES, st.sampled_from(["", "RY", "N" * 11]), SEQUENCES).map("".join),
        min_size=1,
        max_size=4,
    ),
    size=st.integers(6, 12),
    overlap=st.integers(0, 3),
)
def test_places_from_ids_are_those_from_offsets(folder_of, tmp_path_factory, kind, records, size, overlap):
    folder, options = tmp_path_factory.getbasetemp(), Options(max_length=size, overlap=overlap)
    path = fasta(folder / "a.fa", {f"r{i}": "GATTACA" + text for i, text in enumerate(records)})
    tokenizer = load(folder_of(kind), raw_sequence=True)
    found = [row[1:3] for row in encoded(Job(folder_of(kind), [path], options), folder)[0]]
    windows = tokenizer.encode_windows(["GATTACA" + text for text in records], size, stride=overlap)
    assert found == list(zip(windows.starts, windows.ends, strict=True))


def test_a_large_input_waits_for_the_kernels(model, tmp_path, monkeypatch):
    """Rust, which answers small calls meanwhile, would need gigabytes."""
    monkeypatch.setenv("HF_DNATOK_WAIT", "")
    monkeypatch.setattr(recipes, "_MOST_FOR_RUST", 100)
    for size, early_rows in ((100, 1), (101, 0)):
        recipe = Recipe(DNATokenizerFast.from_pretrained(model), Options())
        (records,) = records_of(Job(model, [fasta(tmp_path / "a.fa", genome(1, size))]), recipe, tmp_path)
        list(making.ShardRows(recipe, records))
        assert recipe.tokenizer.explain().early_rows == early_rows


@needs_shared
@pytest.mark.parametrize("name", ["dnabert2", "gena-lm", "metagene-1", "nt-v2", "generator", "hyenadna"])
def test_pieces_never_change_a_published_model(tmp_path, name):
    a, b, c = genome(3, 20_000).values()
    sequence = "N" * 9000 + a + "AC" * 5000 + "N" * 12_000 + b + "A" * 9001 + "RYN" + c
    options = Options(max_length=64, overlap=5, both_strands=True)
    job = Job(str(SHARED / "tokenizers" / name), [fasta(tmp_path / "a.fa", {"a": sequence})], options)
    whole = encoded(job, tmp_path)
    with tiny(1000, bases=5000), mock.patch.object(spans, "MARGIN", 1000):
        assert encoded(job, tmp_path) == whole
