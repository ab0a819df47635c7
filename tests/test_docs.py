"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from transformers import BertConfig, BertForMaskedLM, LlamaConfig, LlamaForCausalLM, Trainer
from typer.testing import CliRunner

from hf_dnatok_cli import app
from tests.checkpoints import dna

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    """Return the (language, code) of the blocks that are run: all `python`, and the recipes' own commands."""
    return [
        (language, code)
        for language, code in FENCED.findall(page.read_text())
        if language == "python" or (page.name == "recipes.md" and code.startswith("hf-dnatok "))
    ]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The folders that the docs call MODEL and CAUSAL_MODEL: the sample tokenizer, with random weights."""
    built = {
        "MODEL": BertForMaskedLM(BertConfig(**SMALL, vocab_size=512)),
        "CAUSAL_MODEL": LlamaForCausalLM(LlamaConfig(**SMALL, vocab_size=512)),
    }
    folders = {name: str(tmp_path_factory.mktemp("model")) for name in built}
    for name, model in built.items():
        shutil.copytree(ROOT / "examples" / "tiny-bpe", folders[name], dirs_exist_ok=True)
        model.save_pretrained(folders[name])
    return folders


def write_inputs():
    """Write the files that the recipes expect the reader to have."""
    chr1, kinds = (dna(8000) + dna(2000, 1).lower()) * 102, ("enhancer", "promoter")
    Path("hg38.fa").write_text(f">chr1\n{chr1}\n>chr8\n{dna(3000, 2)}\n")
    Path("train.csv").write_text("sequence,label\n" + "".join(f"{dna(90, n)},{n % 2}\n" for n in range(8)))
    peaks = [f"chr{c}\t{s}\t{s + 200}\t{k}\n" for c in (1, 8) for s in (500, 1500) for k in kinds]
    Path("peaks.bed").write_text("".join(peaks))
    variants = [f"1\t{at + 1}\t.\t{chr1[at]}\t{chr1[at]}T\t.\t.\tCLNSIG=Benign\n" for at in (1000, 2000)]
    Path("clinvar.vcf").write_text("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(variants))


@pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes)")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples(page, models, tmp_path, monkeypatch):
    def train_one_step(trainer, *arguments, train=Trainer.train, **options):
        trainer.args.max_steps = 1
        return train(trainer, *arguments, **options)

    monkeypatch.setattr(Trainer, "train", train_one_step)
    monkeypatch.chdir(tmp_path)
    write_inputs()
    scope = dict(models)
    for language, code in examples(page):
        if "datasets import" in code:
            pytest.importorskip("datasets")
        if language == "python":
            exec(code.replace('"zhihan1996/DNABERT-2-117M"', "MODEL"), scope)
        else:
            result = CliRunner().invoke(app, [models.get(word, word) for word in shlex.split(code)[1:]])
            assert result.exit_code == 0, result.output


def anchors(page):
    """Return the anchors that GitHub makes from the headings of a page."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("model_cards/*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", FENCED.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
