import csv
import runpy
from pathlib import Path

import pytest
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    GPT2LMHeadModel,
)

from tests.checkpoints import dna
from tests.files.helpers import saved
from tests.variants.helpers import UBIQUITIN, spans, windows

torch = pytest.importorskip("torch")
EXAMPLE = Path(__file__).parents[2] / "examples" / "score_variants.py"
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
BASES = dna(200)
VARIANTS = [(pos, BASES[pos - 1], "C" if BASES[pos - 1] == "A" else "A") for pos in range(30, 170, 9)]
VARIANTS += [(90, BASES[89:93], BASES[89]), (99, BASES[98], BASES[98] + "GATTACA")]


def scored(folder, tok, model, *options):
    tok.save_pretrained(folder / "model")
    model.eval().save_pretrained(folder / "model")
    lines = [
        f"1\t{pos}\t.\t{ref}\t{alt}\t.\t.\tscore={pos}\n"
        for pos, ref, alt in [*[(9, "NN", "A")] * 5, *VARIANTS]
    ]
    vcf = saved(folder, "a.vcf", "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines))
    paths = [folder / "model", saved(folder, "a.fa", f">chr1\n{BASES}\n"), vcf, folder / "scores.tsv"]
    options = ["--window", "40", "--batch-size", "4", "--skip-invalid", "--device", "cpu", *options]
    runpy.run_path(str(EXAMPLE))["main"]([*map(str, paths), *options])
    with paths[-1].open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_a_masked_model(tmp_path, load, capsys):
    tok = load("bpe")
    torch.manual_seed(0)
    model = BertForMaskedLM(BertConfig(**SMALL, vocab_size=len(tok), intermediate_size=16))

    def pseudo_likelihood(ids, span):
        rows = [torch.tensor([[*ids[:i], tok.mask_token_id, *ids[i + 1 :]]]) for i in range(*span)]
        return sum(
            model(row).logits[0, i].log_softmax(0)[ids[i]].item() for i, row in enumerate(rows, span[0])
        )

    rows = scored(tmp_path, tok, model, "--info", "score")
    assert [row["source_score"] for row in rows] == [str(pos) for pos, _, _ in VARIANTS]
    for row, variant in zip(rows, VARIANTS, strict=True):
        ref, alt = map(tok.encode, windows(BASES, *variant, variant[0] - 21, variant[0] + 19, False))
        ref_span, alt_span = spans(ref, alt)
        expected = pseudo_likelihood(alt, alt_span) - pseudo_likelihood(ref, ref_span)
        assert float(row["score"]) == pytest.approx(expected, abs=1e-3)
        assert (row["method"] == "logit_ratio") == (row["ref_tokens"] == row["alt_tokens"] == "1")
    assert {row["method"] for row in rows} == {"logit_ratio", "pseudo_likelihood"}
    assert "skipped 5 variants: ref_differs" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["bpe", "hyena", "bytes"])
def test_a_causal_model(tmp_path, load, name):
    tok = load(name)
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**SMALL, vocab_size=len(tok), bos_token_id=0, eos_token_id=0))

    def likelihood(text):
        ids = torch.tensor([tok.encode(text)])
        return -model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)

    for row, variant in zip(scored(tmp_path, tok, model, "--causal"), VARIANTS, strict=True):
        ref, alt = windows(BASES, *variant, variant[0] - 21, variant[0] + 19, True)
        assert float(row["score"]) == pytest.approx(likelihood(alt) - likelihood(ref), abs=1e-3)


def test_esm_2_scores_ubiquitin_as_the_stock_recipe_does(tmp_path):
    name = "facebook/esm2_t6_8M_UR50D"
    try:
        stock, model = AutoTokenizer.from_pretrained(name), AutoModelForMaskedLM.from_pretrained(name).eval()
    except OSError:
        pytest.skip("the hub cannot be reached")
    mutants = ["M1W", "G10A", "L8P", "G76E"]
    table = saved(tmp_path, "a.csv", "mutant,DMS_score\n" + "".join(f"{mutant},0.5\n" for mutant in mutants))
    paths = [saved(tmp_path, "a.fa", f">ubiquitin\n{UBIQUITIN}\n"), table, tmp_path / "scores.tsv"]
    runpy.run_path(str(EXAMPLE))["main"]([name, *map(str, paths), "--window", "512", "--device", "cpu"])
    rows = list(csv.DictReader(paths[-1].read_text().splitlines(), delimiter="\t"))
    for row, mutant in zip(rows, mutants, strict=True):
        ids, position = stock(UBIQUITIN, return_tensors="pt").input_ids, int(mutant[1:-1])
        ids[0, position] = stock.mask_token_id
        ref, alt = (
            model(ids).logits[0, position, stock.convert_tokens_to_ids([mutant[0], mutant[-1]])].tolist()
        )
        assert (row["mutant"], row["DMS_score"]) == (mutant, "0.5")
        assert float(row["score"]) == pytest.approx(alt - ref, abs=1e-3)
    assert float(rows[1]["score"]) == pytest.approx(-2.45, abs=0.01)
