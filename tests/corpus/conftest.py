import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_dnatok.corpus import Job, Options, encode_corpus
from tests.corpus.helpers import TOKENIZERS, contents, fasta, genome, save_tokenizer
from tests.files.helpers import saved
from tests.files.test_ranges import bgzip
from tests.files.test_twobit import twobit


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder for each kind of tokenizer."""
    return {kind: save_tokenizer(kind, tmp_path_factory.mktemp(kind)) for kind in TOKENIZERS}


@pytest.fixture
def model(models):
    return models["bpe"]


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder with small files, and one of each kind that a `--shard-size` of 1024 cuts into ranges."""
    folder = tmp_path_factory.mktemp("corpus")
    records = [list(genome(12, 150, seed).items()) for seed in range(7)]
    text = ["".join(f">{name}\n{sequence}\n" for name, sequence in some).encode() for some in records]
    saved(folder, "a.fa", text[0])
    saved(folder, "bgzip.fa.gz", bgzip(text[1], 1000))
    saved(folder, "plain-gzip.fa.gz", gzip.compress(text[2]))
    saved(folder, "a.fq", "".join(f"@{name}\n{read}\n+\n{'@' * 150}\n" for name, read in records[3][:6]))
    saved(folder, "a.2bit", twobit(records[4]))
    saved(folder, "a.jsonl", "".join(json.dumps({"text": s, "label": 1}) + "\n\n" for _, s in records[5]))
    table = pa.table({"sequence": [sequence for _, sequence in records[6]]})
    pq.write_table(table, folder / "a.parquet", row_group_size=4, write_statistics=False)
    for number in range(6):
        fasta(folder / f"small{number}.fa", genome(1, 40, number))
    return folder


@pytest.fixture(scope="session")
def clean(models, corpus, tmp_path_factory):
    """The files that one process makes of `corpus`."""
    job = Job(models["bpe"], [corpus], Options(max_length=32, shard_size=1024))
    encode_corpus(job, out := tmp_path_factory.mktemp("clean"))
    return contents(out)
