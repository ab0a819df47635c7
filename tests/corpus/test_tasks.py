"""One plan, run on the cores of a machine or by ranks, gives the same files."""

import gzip
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_dnatok import read_sequences
from hf_dnatok.corpus import Job, Options, encode_corpus, inputs, other_columns, runner
from hf_dnatok.corpus.folder import Folder
from hf_dnatok.corpus.tasks import plan_tasks, share_of
from hf_dnatok.files import formats
from hf_dnatok.files.listing import InputFile
from tests.corpus.helpers import contents, fasta, genome, opens, reference, rows, run, shard_files, summary
from tests.files.helpers import saved

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
MANUAL = (Path(__file__).parents[2] / "docs" / "corpora.md").read_text()


@pytest.fixture
def job(model, corpus):
    return Job(model, [corpus], Options(max_length=32, shard_size=1024))


@pytest.fixture
def forking(monkeypatch):
    monkeypatch.setattr(runner, "_FEWEST_FOR_PROCESSES", 0)
    monkeypatch.setattr(runner, "thread_count", lambda: 2)


@given(
    st.lists(st.tuples(st.integers(0, 9000), st.sampled_from(formats.FORMATS)), min_size=1), st.integers(1, 9)
)
def test_a_plan_has_every_byte_once_and_each_task_one_rank(sizes, world_size):
    files = [InputFile(str(i), size, 0, format, i % 3 == 0, False) for i, (size, format) in enumerate(sizes)]
    tasks = plan_tasks(files, [file.location for file in files], 2000)
    reached = {}
    for task in tasks:
        assert task.weight <= 2000 or len(task.files) == 1
        for file, label in zip(task.files, task.labels, strict=True):
            start, stop = task.within or (0, file.size)
            assert (label, start) == (file.location, reached.get(file, 0)) and (start or file not in reached)
            reached[file] = stop
    assert list(reached.items()) == [(file, file.size) for file in files]
    assert [task.number for task in tasks] == list(range(len(tasks)))
    assert [task for rank in range(world_size) for task in share_of(tasks, rank, world_size)] == tasks


def test_tasks_give_the_rows_of_their_inputs_in_order(model, corpus, tmp_path):
    run(model, corpus, "-o", out := tmp_path / "out", "--shard-size", 1024)
    rust, records = (
        reference(model),
        [(f.name, *r) for f in sorted(corpus.iterdir()) for r in read_sequences(f)],
    )
    table = pq.read_table(out, columns=["file", "name", "input_ids"])
    found = [tuple(row.values()) for row in table.to_pylist()]
    assert found == [(file, name, rust.encode(sequence).ids) for file, name, sequence in records]
    tasks_of = {}
    for shard in shard_files(out):
        for file in pq.read_table(shard)["file"].to_pylist():
            tasks_of.setdefault(file, set()).add(shard.name[:11])
    unsplit = {file for file, tasks in tasks_of.items() if len(tasks) == 1}
    assert unsplit == {"plain-gzip.fa.gz", *(f"small{i}.fa" for i in range(6))}
    assert len(set.union(*(tasks_of[f"small{i}.fa"] for i in range(6)))) == 1


def test_small_files_share_a_row_group(model, corpus, tmp_path):
    run(model, corpus / "small*", "-o", tmp_path)
    assert pq.read_metadata(tmp_path / "part-000000.parquet").num_row_groups == 1


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 2, 0, 1, 1], [*range(50)]], ids=len)
def test_the_last_rank_completes_the_folder(job, clean, tmp_path, order):
    out, world_size, ended = tmp_path / "out", len(set(order)), set()
    for rank in order:
        counts = encode_corpus(job, out, rank=rank, world_size=world_size)
        ended.add(rank)
        assert opens(out) == (not counts.tasks_left)
        assert opens(out) == (len(ended) == world_size) or world_size > 3  # Some of 50 ranks have no task.
    assert contents(out) == clean


def test_a_rank_reads_only_its_own_files(model, tmp_path):
    paths = [fasta(tmp_path / f"{i}.fa", genome(1, 900)) for i in range(6)]
    with mock.patch.object(inputs, "read_file", wraps=inputs.read_file) as reads:
        printed = run(
            model,
            *paths,
            "-o",
            tmp_path / "out",
            "--shard-size=9",
            "--no-progress",
            "--rank=1",
            "--world-size=3",
        )
    assert [call.args[0] for call in reads.call_args_list] == paths[2:4]
    assert (summary(printed)["records"], summary(printed)["tasks left"]) == ("2", "4")


@pytest.mark.parametrize("moment", ["begin", "claim", "add", "put_mark", "outdated", "finish"])
def test_a_twin_finishes_while_a_rank_is_at_work(job, clean, tmp_path, moment):
    out, step = tmp_path / "out", getattr(Folder, moment)
    encode_corpus(job, out, rank=0, world_size=2)

    def overtaken(*arguments, **named):
        with mock.patch.object(Folder, moment, step):
            encode_corpus(job, out, rank=1, world_size=2)
        return step(*arguments, **named)

    with mock.patch.object(Folder, moment, overtaken):
        assert not encode_corpus(job, out, rank=1, world_size=2).tasks_left
    assert contents(out) == clean


@on_linux
def test_ranks_and_their_twins_all_at_once(job, clean, tmp_path):
    calls = [{"output": tmp_path, "rank": rank % 3, "world_size": 3} for rank in range(6)]
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=encode_corpus, args=[job], kwargs=call) for call in calls]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert [process.exitcode for process in ranks] == [0] * 6
    assert contents(tmp_path) == clean


@on_linux
def test_a_killed_worker_leaves_a_folder_that_the_same_command_finishes(job, clean, tmp_path, forking):
    parent, put_mark = os.getpid(), Folder.put_mark

    def die(folder, task, *arguments, **named):
        assert os.getpid() != parent
        if task == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        put_mark(folder, task, *arguments, **named)

    with mock.patch.object(Folder, "put_mark", die), pytest.raises(OSError, match="a worker was killed"):
        encode_corpus(job, tmp_path)
    assert shard_files(tmp_path) and not opens(tmp_path)
    encode_corpus(job, tmp_path)
    assert contents(tmp_path) == clean
    assert not multiprocessing.active_children()


@on_linux
def test_workers_end_with_a_parent_that_is_killed(job, tmp_path, forking):
    reader, writer = os.pipe()

    def hang(*_):
        os.write(writer, b".")
        time.sleep(60)

    with mock.patch.object(runner.TaskRunner, "run", hang):
        parent = multiprocessing.get_context("fork").Process(target=encode_corpus, args=[job, tmp_path])
        parent.start()
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read(2) == b".."
        parent.kill()
        began = time.monotonic()
        assert pipe.read() == b""  # The pipe ends when no process has it.
    assert time.monotonic() - began < 50
    parent.join()


@on_linux
def test_an_error_in_a_range_names_the_line_of_the_file(model, tmp_path, forking):
    path = fasta(tmp_path / "a.fa", genome(30, 99) | {"bad": "AC!T"} | {"last": "A" * 2000})
    printed = run(model, path, "-o", tmp_path / "out", "--shard-size=1024", fails=True)
    assert "a.fa, line 62: '!' is not sequence" in printed


def test_fastq_whose_quality_mimics_a_record_is_refused_and_not_misread(model, tmp_path):
    mimic = "@x\nAAAA\n+\nAAAA\n@AAA\n"
    path = saved(tmp_path, "a.fq", f"@a\n{'A' * 1516}\n+\n{'I' * 1501}\n{mimic}")
    assert len(list(read_sequences(path))) == 1
    assert "only as a whole" in run(model, path, "-o", tmp_path / "out", "--shard-size=1024", fails=True)


@pytest.mark.parametrize("world_size", [1, 3])
def test_shards_share_a_schema_that_the_first_rows_did_not_show(model, tmp_path, monkeypatch, world_size):
    monkeypatch.setattr(other_columns, "_SAMPLED_TABLES", 1)
    sequence = "GATTACA" * 99
    paths = [
        saved(tmp_path, "a.csv", f"sequence,label,id,late\n{sequence},1,5,NA\n"),
        saved(tmp_path, "b.csv", f"sequence,label,id,late\n{sequence},0.5,007,NA\n"),
        saved(tmp_path, "c.jsonl", json.dumps({"text": sequence, "late": 3, "none": None})),
    ]
    job = Job(model, paths, Options(shard_size=1))
    with pytest.warns(UserWarning, match="shards are written again"):
        for rank in range(world_size):
            encode_corpus(job, tmp_path / "out", rank=rank, world_size=world_size)
    assert [row[5:] for row in rows(tmp_path / "out")] == [
        (1.0, "5", None, None),
        (0.5, "007", None, None),
        (None, None, 3, None),
    ]
    schemas = [pq.read_schema(file) for file in shard_files(tmp_path / "out")]
    assert schemas == [schemas[0]] * 3 and schemas[0].field("late").type == pa.int64()


@on_linux
def test_a_pipe_is_never_read_twice(model, tmp_path):
    os.mkfifo(pipe := tmp_path / "a.csv")
    threading.Thread(target=pipe.write_text, args=["sequence,label\nACGT,1\n"], daemon=True).start()
    assert "a pipe has only one reader" in run(
        model, pipe, "-o", tmp_path / "a", "--rank=0", "--world-size=2", fails=True
    )
    assert "which a pipe cannot give" in run(model, pipe, "-o", tmp_path / "b", fails=True)


def test_columns_that_no_type_fits_are_an_error(model, tmp_path):
    rows = ({"text": "A" * 900, "x": value} for value in ([1], 2))
    paths = [saved(tmp_path, f"{i}.jsonl", json.dumps(row)) for i, row in enumerate(rows)]
    assert "1.jsonl: column 'x' holds both" in run(model, *paths, "-o", tmp_path / "out", fails=True)


def test_a_gzip_table_is_read_once(model, tmp_path):
    text = json.dumps({"text": "GATTACA", "id": 1}).encode()
    paths = [saved(tmp_path, f"{i}.jsonl.gz", gzip.compress(text)) for i in range(20)]
    with mock.patch.object(inputs, "read_file", wraps=inputs.read_file) as reads:
        run(model, *paths, "-o", tmp_path / "out")
    assert reads.call_count == 20


@on_linux
def test_the_slurm_recipe(job, clean, tmp_path):
    """Slurm gives each job of an array these variables, and runs the script with bash."""
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL, re.DOTALL)
    command = saved(tmp_path, "hf-dnatok", f'#!/bin/sh\nexec {sys.executable} -m hf_dnatok_cli "$@" $SMALL\n')
    command.chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SMALL": "--max-length=32 --shard-size=1024"}
    variables |= {"MODEL": job.model, "INPUTS": f"{job.inputs[0]}/*", "OUTPUT": str(tmp_path / "out")}
    for rank in "10":
        array = {"SLURM_ARRAY_TASK_ID": rank, "SLURM_ARRAY_TASK_COUNT": "2"}
        subprocess.run(["bash", "-c", script], env=os.environ | variables | array, check=True)
    assert contents(tmp_path / "out") == clean


def test_the_datatrove_recipe(job, clean, tmp_path):
    executor = pytest.importorskip("datatrove.executor.local").LocalPipelineExecutor
    (recipe,) = re.findall(r"```py\n(from datatrove.*?)```", MANUAL, re.DOTALL)
    exec(recipe.partition("\njob = ")[0], scope := {"__name__": "recipe"})
    step = scope["EncodeDNA"](job, str(tmp_path / "out"))
    executor([step], tasks=3, workers=1, logging_dir=str(tmp_path / "logs")).run()
    assert contents(tmp_path / "out") == clean
