#!/usr/bin/env bash
# The last commit, installed from its git URL into a new environment, works outside the checkout.
# pip builds the wheel on the way.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"${PYTHON:-python3}" -m venv env
env/bin/python -m pip install --quiet "git+file://$root"
env/bin/hf-dnatok check "$root/examples/tiny-bpe"
