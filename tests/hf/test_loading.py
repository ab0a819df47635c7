"""Loading, saving and making tokenizers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer, BertTokenizerFast, PreTrainedTokenizerFast
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

from hf_dnatok import DNATokenizerFast, MismatchError
from hf_dnatok.engines import devices
from hf_dnatok.hf.checkpoint import preparation_config
from tests.checkpoints import OWN, dna
from tests.equivalence import long_texts, on_kernels, rust_form

BATCH = [*long_texts(200), "acgt<mask>é", ""]
STORED = Path(__file__).parents[1] / "stored"
HYENA_CODE = """
from transformers import PreTrainedTokenizer

class HyenaDNATokenizer(PreTrainedTokenizer):
    tokens = ["[CLS]", "[SEP]", "[BOS]", "[MASK]", "[PAD]", "[RESERVED]", "[UNK]", *"{letters}"]
    model_input_names = ["input_ids"]

    def __init__(self, **kwargs):
        roles = {{name.lower() + "_token": "[" + name + "]" for name in "CLS SEP BOS MASK PAD UNK".split()}}
        super().__init__(**roles | kwargs)

    vocab_size = 12
    def get_vocab(self): return {{token: id for id, token in enumerate(self.tokens)}}
    def _tokenize(self, text): return list(text)
    def _convert_token_to_id(self, token): return self.get_vocab().get(token, 6)
    def _convert_id_to_token(self, id): return self.tokens[id]
    def build_inputs_with_special_tokens(self, first, second=None): return first + [1]
"""


def summary(tok):
    padding = tok.pad_token is not None
    return (
        dict(tok(BATCH, padding=padding)),
        tok.special_tokens_map,
        len(tok),
        tok.decode(tok.encode("ACGTACGTAC")),
    )


def test_saved_folder_loads_by_every_route(name, load, tmp_path):
    tok = load(name)
    tok.add_special_tokens({"additional_special_tokens": ["<extra>"]})
    tok(BATCH, truncation=True, max_length=5, is_split_into_words=True)
    tok.save_pretrained(tmp_path)
    for options in ({"tokenizer_type": "dnatok"}, {}):
        again = AutoTokenizer.from_pretrained(tmp_path, **options)
        assert isinstance(again, DNATokenizerFast) == bool(options)
        assert summary(again) == summary(tok)
    assert not {"device", "validate"} & json.loads((tmp_path / "tokenizer_config.json").read_text()).keys()


def test_saved_folder_with_trusted_code_and_without_the_package(load, tmp_path):
    tok = load("kmers", uppercase=True)
    tok.save_pretrained(tmp_path / "first")
    again = AutoTokenizer.from_pretrained(tmp_path / "first", trust_remote_code=True)
    assert isinstance(again, DNATokenizerFast)
    again.save_pretrained(tmp_path / "second")
    assert [path.name for path in (tmp_path / "second").glob("*.py")] == ["tokenization_dnatok.py"]
    script = (
        "import sys; sys.modules['hf_dnatok'] = None; from transformers import AutoTokenizer\n"
        "for trust in None, True:\n"
        "    print(AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=trust).encode('acgtac'))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "second"], capture_output=True, text=True, check=True
    )
    assert output.stdout.splitlines() == [str(tok.encode("ACGTAC"))] * 2


@pytest.mark.parametrize("folder", sorted(STORED.glob("*/")), ids=lambda path: path.name)
def test_folders_saved_by_each_release_and_version_of_transformers(folder):
    expected = json.loads((folder / "expected.json").read_text())
    tok = DNATokenizerFast.from_pretrained(folder)
    with on_kernels(tok):
        assert dict(tok(expected["texts"], padding=True)) == expected["output"]
    assert "<extra>" in tok.all_special_tokens
    if "stock_texts" in expected:  # a family with a rule of its own needs hf_dnatok
        stock = AutoTokenizer.from_pretrained(folder)
        assert dict(stock(expected["stock_texts"], padding=True)) == expected["output"]
        assert "<extra>" in stock.all_special_tokens


def test_options_are_saved(load, tmp_path):
    with pytest.warns(UserWarning, match="needs hf_dnatok"):
        load("spaced-kmers", overlapping_kmers=True, uppercase=True).save_pretrained(tmp_path)
    assert DNATokenizerFast.from_pretrained(tmp_path).tokenize("gatt") == ["GAT", "ATT"]
    plain = DNATokenizerFast.from_pretrained(tmp_path, overlapping_kmers=False, uppercase=False)
    assert plain.tokenize("GATT gat GAT") == ["[UNK]", "[UNK]", "GAT"]


@pytest.mark.parametrize("name", ["bpe", "kmers", "spaced-kmers"])
def test_from_tokenizer_leaves_the_original_alone(name, folder_of):
    stock = AutoTokenizer.from_pretrained(folder_of(name), padding_side="left")
    tok = DNATokenizerFast.from_tokenizer(stock)
    assert isinstance(tok, PreTrainedTokenizerFast)
    with on_kernels(tok):
        assert tok(long_texts(200), padding=True) == stock(long_texts(200), padding=True)
    tok.add_tokens(["<new>"])
    assert len(stock) == len(tok) - 1


def test_constructor_and_vocabulary_files(load, folder_of, tmp_path):
    original = load("bpe")
    expected = original.encode(dna(99), add_special_tokens=False)
    file = f"{folder_of('bpe')}/tokenizer.json"
    vocab, merges = original.save_vocabulary(str(tmp_path))
    for tok in (
        DNATokenizerFast(tokenizer_file=file),
        DNATokenizerFast(tokenizer_object=Tokenizer.from_file(file), device="auto"),
        DNATokenizerFast.from_pretrained(file),
        DNATokenizerFast(vocab_file=vocab, merges_file=merges),
        DNATokenizerFast.from_pretrained(tmp_path, unk_token="[UNK]"),
    ):
        with on_kernels(tok):
            assert tok.encode(dna(99), add_special_tokens=False) == expected


@pytest.mark.parametrize("name", ["kmers", "spaced-kmers", "blocks"])
def test_vocab_txt(name, load, folder_of, tmp_path):
    tok = load(name)
    (path,) = tok.save_vocabulary(str(tmp_path))
    assert Path(path).read_text().split() == Path(folder_of(name), "vocab.txt").read_text().split()
    if name != "blocks":
        assert DNATokenizerFast(vocab_file=path).encode(
            "GAT GATTACA", add_special_tokens=False
        ) == tok.encode("GAT GATTACA", add_special_tokens=False)


def test_tokenizer_json_outranks_the_class_name(load, folder_of, tmp_path):
    shutil.copy(f"{folder_of('bpe')}/tokenizer.json", tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "BertTokenizer", "do_lower_case": false}'
    )
    tok = DNATokenizerFast.from_pretrained(tmp_path)
    assert tok.encode(dna(50)) == load("bpe").encode(dna(50))
    assert tok.pad_token == "[PAD]"


def test_trusted_code_is_compared(folder_of, tmp_path):
    for letters in ("ACGTN", "ATCGN"):
        folder = shutil.copytree(folder_of("hyena"), tmp_path / letters)
        (folder / "tokenizer.py").write_text(HYENA_CODE.format(letters=letters))
    tok = DNATokenizerFast.from_pretrained(tmp_path / "ACGTN", trust_remote_code=True)
    original = AutoTokenizer.from_pretrained(tmp_path / "ACGTN", trust_remote_code=True)
    assert tok.encode("ACx") == DNATokenizerFast.from_tokenizer(original).encode("ACx") == [7, 8, 6, 1]
    with pytest.raises(MismatchError, match="the code of HyenaDNATokenizer"):
        AutoTokenizer.from_pretrained(tmp_path / "ATCGN", trust_remote_code=True, tokenizer_type="dnatok")
    (tmp_path / "ATCGN" / "tokenizer.py").write_text("raise SystemExit('untrusted code ran')")
    assert AutoTokenizer.from_pretrained(tmp_path / "ATCGN", tokenizer_type="dnatok").encode("C") == [8, 1]


def test_what_cannot_be_loaded(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json"):
        DNATokenizerFast.from_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(
        '{"auto_map": {"AutoTokenizer": ["tokenizer.Hybrid", null]}}'
    )
    with pytest.raises(ValueError, match="custom tokenizer Hybrid"):
        DNATokenizerFast.from_pretrained(tmp_path)


class Custom(DNATokenizerFast):
    truncation_side = "left"

    def __init__(self, *args, devices=None, **kwargs):
        super().__init__(*args, **{"padding_side": "left"} | kwargs | {"eos_token": "<end>"})
        self.devices = devices
        self.add_tokens(["GATTACA"])


@pytest.mark.parametrize("name", ["bpe", "kmers", "spaced-kmers", "blocks"])
def test_a_subclass_is_made_by_its_constructor(name, load, folder_of, tmp_path):
    options = {"raw_sequence": True, "model_max_length": 9}
    plain = load(name, eos_token="<end>", padding_side="left", truncation_side="left", **options)
    plain.add_tokens(["GATTACA"])
    for tok in (
        Custom.from_pretrained(folder_of(name), devices=2, **options),
        Custom.from_tokenizer(load(name, **options), devices=2),
    ):
        assert (type(tok), tok.devices, tok.name_or_path) == (Custom, 2, folder_of(name))
        assert summary(tok) == summary(plain)
        with on_kernels(tok):
            assert tok(dna(99).lower(), truncation=True) == plain(dna(99), truncation=True)


def test_misspelt_options(load):
    for make in (
        lambda **options: load("kmers", **options),
        lambda **options: DNATokenizerFast.from_tokenizer(load("bpe"), **options),
        lambda **options: DNATokenizerFast(tokenizer_object=load("bpe").backend_tokenizer, **options),
    ):
        for wrong, right in (("upercase", "uppercase"), ("raw_sequences", "raw_sequence")):
            with pytest.raises(TypeError, match=f"did you mean {right}"):
                make(**{wrong: True})
    assert load("kmers", colour="red").init_kwargs["colour"] == "red"


def edited(folder, destination, filename="tokenizer_config.json", **entries):
    path = shutil.copytree(folder, destination, dirs_exist_ok=True) / filename
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | entries))
    return destination


@pytest.mark.parametrize("key", ["tokenizer_file", "vocab_file", "vocab"])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("name", ["bpe", "kmers", "spaced-kmers"])
def test_a_checkpoint_reads_only_its_own_files(name, declared, key, load, folder_of, tmp_path):
    other = (
        f"{folder_of('codons')}/tokenizer.json"
        if key == "tokenizer_file"
        else f"{folder_of('rna')}/vocab.txt"
    )
    folder = edited(
        folder_of(name), tmp_path, **{key: other}, **{} if declared else {"tokenizer_class": None}
    )
    assert summary(DNATokenizerFast.from_pretrained(folder)) == summary(load(name))


def test_paths_that_cannot_be_overruled_are_refused(folder_of, tmp_path):
    other = f"{folder_of('codons')}/tokenizer.json"
    for folder in (
        edited(folder_of("bpe"), tmp_path / "a", fast_tokenizer_files=["../tokenizer.4.0.0.json"]),
        edited(folder_of("bpe"), tmp_path / "b", "special_tokens_map.json", tokenizer_file=other),
        edited(folder_of("spaced-kmers"), tmp_path / "c", init_inputs=[other]),
    ):
        with pytest.raises(ValueError, match="may read only its own files"):
            DNATokenizerFast.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "filename"),
    [
        ("bpe", "tokenizer_config.json"),
        ("bpe", "tokenizer.json"),
        ("spaced-kmers", "tokenizer.json"),
        ("spaced-kmers", "special_tokens_map.json"),
        ("spaced-kmers", "added_tokens.json"),
        ("kmers", "special_tokens_map.json"),
    ],
)
def test_invalid_json_is_named(name, filename, folder_of, tmp_path):
    path = shutil.copytree(folder_of(name), tmp_path / name) / filename
    path.write_text('{"a": 1,}')
    for source in (path.parent, path):
        with pytest.raises(ValueError, match=f"{filename} is not valid JSON: .* line 1"):
            DNATokenizerFast.from_pretrained(source)
    with pytest.raises(ValueError, match=f"{filename} is not valid JSON"):
        DNATokenizerFast(tokenizer_file=str(path))


def test_dnabert1s_class_name(load, folder_of, tmp_path):
    folder = edited(folder_of("spaced-kmers"), tmp_path, tokenizer_class="DNATokenizer", do_lower_case=True)
    tok = AutoTokenizer.from_pretrained(folder, tokenizer_type="dnatok")
    assert summary(tok) == summary(load("spaced-kmers"))
    assert tokenizer_class_from_name("DNATokenizer") is tokenizer_class_from_name("DNATokenizerFast") is None


def test_import_leaves_auto_tokenizer_until_it_is_used(folder_of):
    script = (
        "import sys, hf_dnatok\n"
        "hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1])\n"
        "assert not {'transformers.models.auto.tokenization_auto', 'hf_dnatok.training'} & set(sys.modules)\n"
        "from transformers import AutoTokenizer\n"
        "print(type(AutoTokenizer.from_pretrained(sys.argv[1], tokenizer_type='dnatok')).__name__)"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, folder_of("kmers")], capture_output=True, text=True
    )
    assert output.stdout == "DNATokenizerFast\n", output.stderr


def test_training_keeps_the_preparation(load):
    rows = [dna(300, seed) for seed in range(20)]
    tok = load("bpe", raw_sequence=True).train_new_from_iterator(rows, 50, show_progress=False)
    assert tok("gauuaca") == tok("GATTACA")
    assert preparation_config(tok._backend.preparation) == {"dnatok_raw_sequence": True}
    tok = load("codons", kmers="overlapping").train_new_from_iterator(rows, 99, show_progress=False)
    assert tok.tokenize("GATT") == ["GAT", "ATT"]


def test_evo2_by_name():
    tok = AutoTokenizer.from_pretrained("arcinstitute/evo2_7b", tokenizer_type="dnatok")
    with on_kernels(tok):
        assert tok(["ACgN", "A"], padding=True)["input_ids"] == [[65, 67, 103, 78], [65, 1, 1, 1]]
    assert (tok.eos_token_id, tok.vocab_size) == (0, 512)


def test_other_fast_tokenizers_work_through_rust(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngene\n##s")
    stock = BertTokenizerFast(str(tmp_path / "vocab.txt"))
    tok = DNATokenizerFast.from_tokenizer(stock)
    assert tok(["Genes", "a"], padding=True) == stock(["Genes", "a"], padding=True)
    assert tok.explain().reasons == {"model: WordPiece with continuation pieces": 2}
    assert tok.encode_flat("Genes").ids.tolist() == [2, 5, 6, 3]
    assert tok("Genes", return_base_to_token=True)["base_to_token"] == [1, 1, 1, 1, 2]


def test_devices(load, monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    assert load("bpe", device="auto").explain().engine == load("bpe").device == "cpu"
    with pytest.raises((ImportError, ValueError), match=r"hf-dnatok\[cuda12\]"):
        load("bpe", device="cuda")
    with pytest.raises(ValueError, match="device must be"):
        load("bpe", device="gpu")
    with pytest.raises(ValueError, match="validate must be"):
        load("bpe", validate=5)


def test_own_checkpoints_all_have_kernels(load):
    assert all("Rust" not in load(name).explain().kernel for name in OWN)
    assert rust_form(load("blocks")).encode("AAAATT") == [1, 6, 0]
