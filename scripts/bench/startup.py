"""Scripts and commands in fresh processes, with an empty cache and a warm one."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scripts.bench import common

ROOT = Path(__file__).parents[2]
PROMOTERS = "gue_prom_300_tata_train.csv.gz"

# The clock starts once transformers is imported and the rows are read.
_SCRIPT = """
import json, sys, time, zlib
from transformers import AutoTokenizer
who, model, path, rounds = sys.argv[1:]
batches = json.load(open(path)) * int(rounds)
began = time.perf_counter()
if who == "ours":
    import hf_dnatok
options = {"tokenizer_type": "dnatok"} if who == "ours" else {"trust_remote_code": False}
tok = AutoTokenizer.from_pretrained(model, model_max_length=10**30, **options)
for batch in batches:
    ids = tok(batch)["input_ids"]
seconds = time.perf_counter() - began
tally = tok._backend.tally if who == "ours" else None
share = tally and tally.kernel_rows / sum(map(len, batches))
print(json.dumps([seconds, zlib.crc32(repr(ids).encode()), share]))
"""

Workload = tuple[str, list[list[str]], int]  # its name, its batches, and how often they are tokenized


def _workloads() -> dict[str, Workload]:
    promoters = common.records(PROMOTERS)
    by_32 = [promoters[start : start + 32] for start in range(0, len(promoters), 32)]
    return {
        "row": ("one row", [promoters[:1]], 1),
        "table": (f"{len(promoters):,} promoters", [promoters], 1),
        "batches": ("the same, 32 at a time", by_32, 1),
        "epochs": ("the same, 30 times over", by_32, 30),
        "genome": ("the E. coli genome", [[common.genome("ecoli")]], 1),
    }


def _python(cache: Path, *arguments: Any) -> tuple[str, float]:
    """The output and the seconds of a process that goes by the defaults, as a user's does."""
    environment = os.environ | {"HF_DNATOK_CACHE": str(cache), "HF_DNATOK_WAIT": "0", "PYTHONPATH": str(ROOT)}
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout, time.perf_counter() - began


def _command(cache: Path, *arguments: Any) -> float:
    return _python(cache, "-m", "hf_dnatok_cli", *arguments)[1]


def _script_rows(scratch: Path, names: Sequence[str], chosen: Sequence[str]) -> Iterator[list[str]]:
    workloads, rows = _workloads(), scratch / "rows.json"
    for name in names:
        for label, batches, rounds in map(workloads.__getitem__, chosen):
            rows.write_text(json.dumps(batches))
            runs = [
                ("stock", scratch),
                ("ours", Path(tempfile.mkdtemp(dir=scratch))),
                ("ours", scratch / "warm"),
            ]
            stock, *ours = (
                json.loads(_python(cache, "-c", _SCRIPT, who, common.folder(name), rows, rounds)[0])
                for who, cache in runs
            )
            cells = [name, label, f"{stock[0]:.2f}"]
            for seconds, checksum, share in ours:
                common.require_equal(checksum, stock[1])
                cells += [f"{seconds:.2f}", f"{share:.0%}"]
            yield cells


def _scripts(title: str, scratch: Path, names: Sequence[str], chosen: Sequence[str]) -> None:
    header = ["Tokenizer", "Input", "Stock", "Empty cache", "on kernels", "Warm cache", "on kernels"]
    common.table(f"{title}, in seconds", header, _script_rows(scratch, names, chosen))


def _command_rows(scratch: Path, model: str, compile_seconds: float) -> Iterator[list[str]]:
    (scratch / "four.fa").write_text(">four\nACGT\n")
    encode = ("encode", model, scratch / "four.fa", "-o", scratch / "shards", "--overwrite")
    first_use = f"import hf_dnatok; hf_dnatok.DNATokenizerFast.from_pretrained({model!r}).explain()"
    runs = {
        "`from transformers import PreTrainedTokenizerFast`": lambda: _python(
            scratch, "-c", "from transformers import PreTrainedTokenizerFast"
        )[1],
        "`hf-dnatok --help`": lambda: _command(scratch, "--help"),
        "`hf-dnatok encode` of four bases, empty cache": lambda: _command(scratch / "empty", *encode),
        "the same, warm cache": lambda: _command(scratch / "warm", *encode),
    }
    for label, run in runs.items():
        yield [label, f"{statistics.median(run() for _ in range(3)):.2f}"]
    yield ["A script that waits for the kernels", f"{_python(scratch / 'empty', '-c', first_use)[1]:.2f}"]
    yield ["`hf-dnatok compile`", f"{compile_seconds:.2f}"]


def _as_installed() -> None:
    """pip writes the bytecode of what it installs. A checkout may have none."""
    for package in ("hf_dnatok", "hf_dnatok_cli"):
        compileall.compile_dir(ROOT / package, quiet=1)


def main() -> None:
    _as_installed()
    model = common.folder("dnabert2")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        compile_seconds = _command(scratch / "warm", "compile", model)
        _scripts("From import to the last batch", scratch, ["dnabert2"], list(_workloads()))
        common.table(
            "Whole processes", ["Process", "Seconds"], _command_rows(scratch, model, compile_seconds)
        )


def kinds() -> None:
    _as_installed()
    names = [name for name in common.KINDS if name != "dnabert2"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _command(scratch / "warm", "compile", *map(common.folder, names))
        _scripts("Other tokenizers from import to the last batch", scratch, names, ["row", "table", "genome"])
