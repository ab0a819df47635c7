#!/usr/bin/env bash
# The last commit, installed from its git URL into a new environment, works outside the checkout, and with
# the oldest version of each dependency that pyproject.toml allows. pip builds the wheel on the way.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv env
env/bin/python - "$root/pyproject.toml" > floors.txt <<'PYTHON'
import re, sys, tomllib

with open(sys.argv[1], "rb") as file:
    for requirement in tomllib.load(file)["project"]["dependencies"]:
        print("==".join(re.match(r"([\w-]+).*?>=([\d.]+)", requirement).groups()))
PYTHON
env/bin/python -m pip install --quiet --constraint floors.txt "git+file://$root"

export PATH=$scratch/env/bin:$PATH HF_DNATOK_CACHE=$scratch/cache
model=$root/examples/tiny-bpe
printf '>chr1\nGATTACAGGCTTAACCGTATGCATgattacaggcttaacc\n' | gzip > genome.fa.gz
hf-dnatok --version
hf-dnatok encode --help > /dev/null
hf-dnatok check "$model" genome.fa.gz
hf-dnatok encode "$model" genome.fa.gz -o shards --max-length 8 --no-progress
hf-dnatok train genome.fa.gz --vocab-size 12 -o trained
python - "$model" <<'PYTHON'
import sys

import hf_dnatok

tok, genome = hf_dnatok.DNATokenizerFast.from_pretrained(sys.argv[1]), hf_dnatok.Genome("genome.fa.gz")
batch = hf_dnatok.tokenize_variants(tok, genome, genome.substitutions("1", 0, 8), return_tensors="np")
assert tok.decode_sequence(batch.ref["input_ids"][0]) == "GATTACAG"
PYTHON
