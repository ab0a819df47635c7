"""`hf-dnatok compile`, and what all commands have in common."""

import inspect
import re
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from hf_dnatok.compiler.definition import Definition
from hf_dnatok.runtime import background, cache, jit
from hf_dnatok.runtime.gate import LISTS_MARK, has_mark
from hf_dnatok.runtime.table_cache import build_tables, stored_tables, structure
from hf_dnatok.runtime.warmup import feature_calls
from hf_dnatok.runtime.warmup.tokenizer_calls import sample_definitions
from hf_dnatok_cli import app
from hf_dnatok_cli.common import with_option_names
from tests.runtime.helpers import python


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), env={"COLUMNS": "80"})
    assert result.exit_code == status, result.output
    return result.output


def test_version():
    assert run("--version") == f"hf-dnatok {version('hf-dnatok')}\n"


@pytest.mark.parametrize(
    "command", [info.callback for info in app.registered_commands], ids=lambda f: f.__name__
)
def test_help_is_whole_at_80_columns(command):
    text, overview = run(command.__name__, "--help"), run("--help")
    assert max(map(len, (text + overview).splitlines())) <= 80
    assert "…" not in text and not re.search(r"\w\.\.\.$", overview, re.MULTILINE)
    for name in inspect.signature(command).parameters:
        assert name.replace("_", "-").removesuffix("s") in text.lower()


def test_a_warning_is_put_in_the_commands_terms():
    message = 'Pass `skip_missing=True`\n  or kmers="adjacent", not other=True.'
    assert (
        with_option_names({"skip_missing", "kmers"}, message)
        == "Pass --skip-missing or --kmers adjacent, not other=True."
    )


def test_commands_load_no_torch_and_print_only_their_own_lines(folder_of, tmp_path):
    script = """
        import sys
        from hf_dnatok_cli import app
        model, folder = sys.argv[1:]
        for arguments in (
            ["encode", model, f"{folder}/a.fa", f"{folder}/empty.fa", "-o", f"{folder}/out", "--no-progress"],
            ["train", f"{folder}/a.fa", "-o", f"{folder}/model", "--vocab-size", "10", "-q"],
            ["check", model],
        ):
            app(arguments, standalone_mode=False)
        assert "torch" not in sys.modules
    """
    (tmp_path / "a.fa").write_text(">a\nACGT\n")
    (tmp_path / "empty.fa").touch()
    done = python(script, folder_of("bpe"), tmp_path, wait=True)
    assert done.stderr == f"warning: there is no record in {tmp_path}/empty.fa\n"


@pytest.fixture(scope="module")
def samples():
    definitions = map(Definition, sample_definitions())
    return {structure(stored_tables(each, 0) or build_tables(each, 0)) for each in definitions}


def test_compile_covers_each_kind_of_tokenizer(samples, load, name):
    assert structure(load(name)._backend.encoder().gate.program()) in samples


def test_compile_leaves_nothing_to_compile(folder_of):
    """A new compiled function, or a new kind of argument, needs a call in `runtime/warmup`."""
    script = """
        import sys, warnings
        import numpy as np, pyarrow as pa
        from hf_dnatok import DNATokenizerFast
        from hf_dnatok.runtime.warmup.__main__ import fill
        from tests.runtime import inventory

        fill([], everything=True)
        assert not inventory.never_compiled(), inventory.never_compiled()
        before = inventory.signatures()
        warnings.simplefilter("ignore")
        for folder in sys.argv[1:]:
            tok = DNATokenizerFast.from_pretrained(folder)
            tok.pad_token = tok.eos_token = tok.convert_ids_to_tokens(0)
            for rows in (["ACGT", "GATTACA"], ["N" + "A" * 99_999, "acgtN" * 999, "é"] * 40):
                for tensors in (None, "np"):
                    tok(rows, rows, padding=True, truncation=True, max_length=9, return_tensors=tensors)
                    tok(rows, padding=True, return_offsets_mapping=True, return_tensors=tensors)
                tok(rows, return_soft_mask=True, return_base_to_token=True, reverse_complement=True)
                tok.encode_flat(pa.array(rows)), tok.encode_flat(np.full((2, 9), 65, np.uint8))
                tok.encode_windows(rows, 16, stride=2)
                batch = tok(rows, truncation=True, max_length=99)
                tok.batch_decode(batch["input_ids"])
                tok.batch_decode(tok.pad(batch, return_tensors="np")["input_ids"])
        assert inventory.signatures() == before, inventory.signatures() - before
    """
    python(script, *map(folder_of, ["bpe-gaps", "bpe-irregular", "byte-level", "kmers", "hyena"]), wait=True)


def test_compile_stores_a_models_tables_in_each_form(unmarked_cache, folder_of, load):
    assert str(unmarked_cache) in run("compile", folder_of("bpe"), "--no-portable")
    tok = load("bpe")
    for form in (tok, load("bpe", uppercase=True), load("bpe", raw_sequence=True)):
        assert has_mark(structure(stored_tables(Definition(form.backend_tokenizer.to_str()), 0)))
    assert has_mark(LISTS_MARK)
    assert cache._writable_path("").parent.stat().st_mode & 0o777 == 0o755


def test_compile_also_builds_for_other_processors(empty_cache, monkeypatch):
    def start(job, **environment):
        process = background.Process(job | {"everything": False, "definitions": []}, **environment)
        process.popen.wait()
        return process

    monkeypatch.setattr(feature_calls, "Process", start)
    run("compile")
    native, portable = jit.targets()
    for target in (native, portable):
        monkeypatch.setattr(jit, "targets", lambda target=target: [target])
        assert has_mark(LISTS_MARK)


def test_compile_says_why_it_failed(empty_cache):
    empty_cache.write_text("a file is in the way")
    assert run("compile", status=1).splitlines()[-1].startswith("error: ")
