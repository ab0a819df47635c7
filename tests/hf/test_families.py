"""A family that stands in for a Python class follows the tokens that it is given, as that class does."""

import json

import pytest
from tokenizers import AddedToken, normalizers, processors
from transformers import AutoTokenizer, EsmTokenizer

from hf_dnatok import DNATokenizerFast
from hf_dnatok.hf.check import reference_name
from tests.classes import own_class
from tests.equivalence import long_texts, on_kernels
from tests.shared import needs_shared

EVO2 = "arcinstitute/evo2_7b"


@needs_shared
def test_nt_v2_with_its_pad_token_for_eos(load, tmp_path):
    tok = load("nt-v2")
    assert tok.encode("ACGTAC") == [3, 728]
    tok.eos_token = tok.pad_token
    tok.save_pretrained(tmp_path)
    for each in (tok, DNATokenizerFast.from_pretrained(tmp_path), load("nt-v2", eos_token="<pad>")):
        with on_kernels(each):
            assert each.encode("ACGTAC") == [3, 728, 1]
            assert each.encode("ACGTAC", "ACGTAC") == [3, 728, 1, 728, 1]
    assert AutoTokenizer.from_pretrained(tmp_path).encode("ACGTAC") == [3, 728, 1]


@pytest.mark.parametrize("name", ["protein", "multi-rna"])
def test_pairs_need_an_eos_token(name, load):
    tok = load(name)
    ids = tok.encode("AC")
    tok.eos_token = None
    assert tok.encode("AC") == ids[:-1]
    with pytest.raises(ValueError, match="EOS token is not set"):
        tok("AC", "GG")


@pytest.mark.parametrize("name", ["kmers", "rna", "hyena", "blocks", "multi-dna"])
def test_unk_token(name, load, folder_of):
    tok, own = load(name), own_class(name, folder_of(name))
    for each in (tok, own):
        each.unk_token = each.mask_token
    with on_kernels(tok):
        assert tok("ACGT!") == own("ACGT!")


def test_tokens_given_when_a_saved_folder_is_loaded(load, tmp_path):
    load("kmers").save_pretrained(tmp_path)
    tok = DNATokenizerFast.from_pretrained(tmp_path, eos_token="<end>", pad_token="GAT")
    assert tok.convert_ids_to_tokens(tok.encode("GATCGAT")) == ["<cls>", "GATC", "GAT", "<end>"]


def test_switches_at_loading_and_after(load, tmp_path):
    evo = DNATokenizerFast.from_pretrained(EVO2, add_eos_token=True)
    evo.save_pretrained(tmp_path / "evo")
    load("blocks").save_pretrained(tmp_path / "blocks")
    for tok in (evo, DNATokenizerFast.from_pretrained(tmp_path / "evo")):
        with on_kernels(tok):
            assert tok.encode("AC") == [65, 67, 0]
        tok.add_eos_token = False
        assert tok.encode("AC") == [65, 67]
    assert DNATokenizerFast.from_pretrained(tmp_path / "blocks", add_eos_token=True).encode("AAAA") == [
        1,
        6,
        2,
    ]


def test_a_template_of_the_users_outlasts_other_edits(load, tmp_path):
    tok = load("kmers")
    tok.backend_tokenizer.post_processor = processors.BertProcessing(("<eos>", 4), ("<bos>", 5))
    tok.pad_token = "<mask>"
    tok.add_tokens(["TATAAAA"])
    tok.save_pretrained(tmp_path)
    assert tok.encode("") == DNATokenizerFast.from_pretrained(tmp_path).encode("") == [5, 4]


def test_added_tokens_are_matched_before_the_class_upper_cases(load, folder_of):
    tok, own = load("caduceus-like"), own_class("caduceus-like", folder_of("caduceus-like"))
    for each in (tok, own):
        each.add_tokens(["TATA", "<cat>"])
    with on_kernels(tok):
        assert tok("tataTATA<cat><CAT>") == own("tataTATA<cat><CAT>")


def test_single_words_are_refused(load):
    with pytest.raises(ValueError, match="'<x>' has single_word=True"):
        load("hyena").add_tokens(AddedToken("<x>", single_word=True))


def test_vocab_txt_leaves_added_tokens_out(load, folder_of, tmp_path):
    tok = load("kmers")
    tok.add_tokens(["<new>", "TATAAAA"])
    (path,) = tok.save_vocabulary(tmp_path)
    assert EsmTokenizer(path).all_tokens == EsmTokenizer.from_pretrained(folder_of("kmers")).all_tokens


def test_added_tokens_of_an_old_checkpoint(folder_of, tmp_path):
    stock = EsmTokenizer.from_pretrained(folder_of("kmers"))
    stock.add_tokens(["TATAAAA"])
    stock.save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "EsmTokenizer", "eos_token": None})
    )
    assert DNATokenizerFast.from_pretrained(tmp_path)("TTATAAAATATAAAA") == stock("TTATAAAATATAAAA")


def test_the_own_class_is_built_in_the_state_of_the_tokenizer(load):
    tok = load("kmers", padding_side="left")
    tok.add_tokens(["TATAAAA", AddedToken("<x>", lstrip=True)])
    tok.eos_token, tok.mask_token = tok.pad_token, "<missing>"
    twin, batch = tok._backend.own_class(tok), [*long_texts(100), "TTATAAAA <x>TATAAAA<missing>"]
    assert type(twin) is EsmTokenizer
    assert (twin.get_vocab(), twin.special_tokens_map) == (tok.get_vocab(), tok.special_tokens_map)
    assert twin(batch, batch, padding=True) == tok(batch, batch, padding=True)
    tok.backend_tokenizer.normalizer = normalizers.Lowercase()
    assert tok._backend.own_class(tok) is None
    assert {reference_name(load(name)) for name in ("rna", "bpe")} == {"Rust"}


@pytest.mark.parametrize("name", ["multi-3mer", "multi-codon"])
def test_a_token_that_strips_takes_its_spaces_out_of_the_kmers(name, load, folder_of):
    tok, own = load(name), own_class(name, folder_of(name))
    for each in (tok, own):
        each.add_tokens([AddedToken("<x>", lstrip=True, rstrip=True)])
    assert tok("ACG  <x> <x> GGC") == own("ACG  <x> <x> GGC") == tok("ACG<x><x>GGC")


def test_an_added_token_breaks_up_a_token_of_the_vocabulary_that_holds_it(load, folder_of):
    tok, own = load("blocks"), own_class("blocks", folder_of("blocks"))
    assert tok.add_tokens(["N"]) == own.add_tokens(["N"]) == 1
    assert tok("<tRNA>ACGTN") == own("<tRNA>ACGTN")
