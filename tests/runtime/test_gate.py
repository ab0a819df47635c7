"""Rust answers until the kernels are ready, and one background process readies them."""

import functools
import os
import random
import signal
import sys
import time
import warnings
from types import SimpleNamespace

import filelock
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.core.checks import probes, random_bases
from hf_dnatok.hf.calls import text_encoder
from hf_dnatok.runtime import background, cache, jit
from hf_dnatok.runtime.background import Background
from hf_dnatok.runtime.gate import ANY_MARK, LISTS, LISTS_MARK, Gate, has_mark
from hf_dnatok.runtime.table_cache import structure
from hf_dnatok.runtime.warmup import __main__ as child
from tests.equivalence import outcome, rust_form
from tests.runtime.helpers import python

ROWS = [random_bases(random.Random(seed), 1000) for seed in range(400)]  # enough to start the background
GENOME = 3 * 10**9


def tally(tok):
    counts = tok._backend.tally
    return counts.early_rows, counts.kernel_rows


def gate_of(tok):
    return Gate(Definition(tok.backend_tokenizer.to_str()))


def test_little_work_starts_nothing(empty_cache, load):
    tok = load("bpe")
    assert tok(ROWS[:20]) == rust_form(tok)(ROWS[:20])
    assert tally(tok) == (20, 0)
    assert not empty_cache.exists()


def test_the_kernels_take_over_once_they_are_compiled(unmarked_cache, load, capfd):
    tok, other = load("bpe"), load("bpe")
    expected = rust_form(tok)(ROWS)
    assert tok(ROWS) == expected
    process = Background._latest
    assert (process.popen.wait(), process.failure()) == (0, "")
    for sharer in (tok, other):
        assert sharer(ROWS) == expected
    assert (tally(tok), tally(other)) == ((400, 400), (0, 400))
    assert Background._latest is process
    assert LISTS.ready(10**6)
    explanation = tok.explain()
    assert (explanation.early_rows, explanation.rust_rows, explanation.faults) == (400, 0, [])
    assert capfd.readouterr() == ("", "")


def test_a_definition_that_has_no_tables_settles_on_rust(unmarked_cache, load):
    tok = load("bpe")
    tok.backend_tokenizer.model.continuing_subword_prefix = ""
    tok.backend_tokenizer.model.dropout = 1e-12
    tok(ROWS)
    assert Background._latest.popen.wait() == 0
    tok(ROWS)
    assert (tok.explain().rust_rows, tok.explain().faults) == (400, [])


def test_one_process_works_on_a_cache(empty_cache, load):
    with cache.lock(background.LOCK):
        load("bpe")(ROWS)
        assert Background._latest is None
        late = background.Process({"definitions": [], "everything": False, "niceness": 0})
        assert (late.popen.wait(), late.failure()) == (background.BUSY, "")


def test_if_it_is_killed_calls_stay_right(empty_cache, load):
    tok = load("bpe")
    tok(ROWS)
    process = Background._latest
    process.popen.send_signal(signal.SIGKILL)
    process.popen.wait()
    assert tok(ROWS) == rust_form(tok)(ROWS)
    assert (tally(tok), Background._latest) == ((800, 0), process)
    assert "fault: the kernels could not be compiled in the background: it was ended by signal 9" in repr(
        tok.explain()
    )


def test_its_error_is_reported(empty_cache, load, tmp_path, monkeypatch):
    (tmp_path / "tokenizers.py").write_text("raise MemoryError('no room')")
    tok = load("bpe")
    monkeypatch.syspath_prepend(tmp_path)
    tok(ROWS)
    Background._latest.popen.wait()
    assert tok._backend.encoder().gate.failure.endswith("MemoryError: no room")


@pytest.mark.parametrize("obstacle", ["folder", "frozen", "interpreter"])
def test_without_it_the_wait_is_taken_in_the_end(empty_cache, load, monkeypatch, obstacle):
    if obstacle == "folder":
        empty_cache.write_text("a file is in the way")
    else:
        name, value = ("frozen", True) if obstacle == "frozen" else ("executable", "/no/such/python")
        monkeypatch.setattr(sys, name, value, raising=False)
    gate = gate_of(load("bpe"))
    answers = [gate.ready(10**6, 1000) for _ in range(1000)]
    assert answers.index(True) > 100 and all(answers[answers.index(True) :])
    assert "could not be compiled in the background" in gate.failure
    assert Background._latest is None


def test_a_call_that_is_longer_than_the_wait_or_needs_the_kernels_waits(empty_cache, load):
    assert gate_of(load("bpe")).ready(GENOME, 24)
    tok = load("bpe")
    tok("ACGT", return_soft_mask=True)
    assert tally(tok) == (0, 1)


def test_explain_waits_and_leaves_the_cache_warm(empty_cache, load):
    load("bpe").explain()
    tok = load("bpe")
    tok(ROWS)
    assert (tally(tok), Background._latest) == ((0, 400), None)


@pytest.mark.parametrize(("name", "quick"), [("bpe-gaps", True), ("byte-level", False)])
def test_only_quick_tables_are_built_in_the_caller(empty_cache, load, name, quick):
    load("bpe").explain()
    gate = gate_of(load(name))
    assert gate.ready(400_000, 400) == quick
    assert (gate._tables is not None, Background._latest is None) == (quick, quick)


@pytest.mark.parametrize(("cpus", "busy", "rests"), [(2, 1.0, False), (2, 1.6, True), (16, 4.0, False)])
def test_it_rests_only_if_its_parent_needs_every_cpu(monkeypatch, cpus, busy, rests):
    naps = []
    monkeypatch.setattr(child, "time", SimpleNamespace(sleep=naps.append, monotonic=lambda: sum(naps)))
    child.rest_if_busy(lambda: busy * sum(naps), cpus, 1.0)
    assert (sum(naps) > 1) == rests


def test_a_mark_holds_for_one_kind_of_tokenizer_and_processor(empty_cache, load, monkeypatch):
    load("bpe").explain()
    warm, cold = (structure(gate_of(load(name)).program()) for name in ("bpe-gaps", "bpe-irregular"))
    assert (has_mark(warm), has_mark(cold)) == (True, False)
    monkeypatch.setattr(jit, "targets", lambda: [("", "another", "")])
    assert not has_mark(warm)


def test_without_numba_rust_goes_on(empty_cache, load, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert not gate_of(load("bpe")).ready(GENOME)


def warned(call):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        return outcome(call), [str(warning.message) for warning in seen]


@given(
    data=st.data(),
    options=st.fixed_dictionaries(
        {},
        optional={
            "padding": st.just(True),
            "add_special_tokens": st.just(False),
            "return_offsets_mapping": st.just(True),
            "reverse_complement": st.just(True),
            "truncation": st.just(True),
            "max_length": st.integers(3, 9),
        },
    ),
    flat=st.booleans(),
)
@pytest.mark.parametrize("name", ["bpe-gaps", "kmers", "spaced-kmers", "byte-level"])
def test_rust_gives_the_results_and_warnings_of_the_kernels(load, name, data, options, flat):
    def call(tok):
        return warned(lambda: tok.encode_flat(rows)._asdict() if flat else tok(rows, **options))

    early, late = load(name), load(name)
    texts = st.sampled_from(probes(text_encoder(late).reference, 50))
    rows = data.draw(st.lists(texts, min_size=1, max_size=4))
    expected = call(late)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_DNATOK_WAIT")
        assert call(early) == expected
    assert (tally(early), tally(late)[0]) == ((len(rows), 0), 0)


def test_a_short_script_loads_neither_numba_nor_pyarrow(folder_of, tmp_path):
    script = """
        import sys, hf_dnatok
        tok = hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])
        ids = tok(["ACGT" * 500, "GATTACA"])["input_ids"]
        tok.pad({"input_ids": ids}, return_tensors="np"), tok.batch_decode(ids), tok.decode(ids[0])
        tok.encode_flat("ACGT"), tok.get_special_tokens_mask(ids[0], already_has_special_tokens=True)
        print([name for name in ("numba", "llvmlite", "pyarrow") if name in sys.modules])
    """
    assert python(script, folder_of("bpe"), HF_DNATOK_CACHE=str(tmp_path)).stdout == "[]\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_outlasts_the_loader_worker_that_started_it(unmarked_cache, load, method):
    torch = pytest.importorskip("torch")
    tok = load("bpe")
    collate = functools.partial(rows_on_kernels, tok)
    options = {"num_workers": 2, "collate_fn": collate, "multiprocessing_context": method}
    loader = torch.utils.data.DataLoader(ROWS, len(ROWS), **options)
    assert list(loader) == [0]
    deadline = time.monotonic() + 120
    while not has_mark(LISTS_MARK):
        assert time.monotonic() < deadline, "the kernels never arrived"
        time.sleep(0.1)
    assert list(loader) == [len(ROWS)]


def rows_on_kernels(tok, rows):
    background.NICENESS = 0
    tok(rows)
    return tally(tok)[1]


@pytest.mark.parametrize("in_worker", [False, True])
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_it_runs_nothing_of_the_program_and_ends_with_it(empty_cache, folder_of, ending, in_worker):
    script = f"""
        import multiprocessing, os, sys, time, hf_dnatok
        from hf_dnatok.runtime import background, cache
        if os.fork():
            os.wait()
            sys.exit()

        def call():
            background.NICENESS = 1
            hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])(["GATTACA" * 200] * 400)
            pid = background.Background._latest.popen.pid
            while cache.load(background.LOCK) is None:
                time.sleep(0.01)
            print(os.getpriority(os.PRIO_PROCESS, pid) - os.nice(0), flush=True)

        worker = multiprocessing.get_context("fork").Process(target=call)
        (worker.start(), worker.join()) if {in_worker} else call()
        {ending}
    """
    done = python(script, folder_of("bpe"), TRANSFORMERS_NO_ADVISORY_WARNINGS="1")
    assert (done.stdout, done.stderr) == (f"{int(os.nice(0) < 19)}\n", "")
    try:
        cache.lock(background.LOCK).acquire(timeout=20)
    except filelock.Timeout:
        pytest.fail("it is still running")
    assert not has_mark(ANY_MARK)
