import subprocess
import sys

import pytest
from typer.testing import CliRunner

from hf_dnatok.core.routes import Routes
from hf_dnatok.runtime.gate import Gate
from hf_dnatok_cli import app


def check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def test_passes_and_reports(folder_of, tmp_path):
    (tmp_path / "a.fa").write_text(">one\nACGTacgt\nNN\n>two\n")
    result = check(folder_of("bpe"), tmp_path / "a.fa")
    assert result.exit_code == 0, result.output
    assert all(
        part in result.output
        for part in ("kernel: BPE automaton", "the same ids as Rust", "x the stock tokenizer")
    )


@pytest.mark.filterwarnings("ignore:the kernels failed")
@pytest.mark.parametrize("guarded", [True, False])
def test_names_the_first_difference(guarded, folder_of, monkeypatch):
    def damaged(*arguments, compile=Gate.program):
        program = compile(*arguments)
        program.automaton.outputs[program.automaton.outputs == 20] = 21
        return program

    monkeypatch.setattr(Gate, "program", damaged)
    if not guarded:
        monkeypatch.setattr(Routes, "_probe", lambda *_: None)
    result = check(folder_of("bpe"))
    assert result.exit_code == 1
    assert all(part in result.output for part in ("position", "hf_dnatok gives [21", "Rust gives [20"))


def test_a_folder_with_no_tokenizer(tmp_path):
    result = check(tmp_path)
    assert (result.exit_code, "has no tokenizer.json" in result.output) == (1, True)


def test_help_loads_nothing_heavy():
    output = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "hf_dnatok_cli", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(command in output.stdout for command in ("check", "encode", "train"))
    assert not any(module in output.stderr for module in ("transformers", "numba", "numpy", "pyarrow"))
