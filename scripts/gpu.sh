#!/usr/bin/env bash
# All that needs a GPU, in one go: the first check, the tests, compute-sanitizer and the benchmark.
#   scripts/gpu.sh [check] [tests] [sanitizer] [benchmark]
# Logs go to $OUT (default build/gpu). Reference data is read from ./shared or ../shared.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-build/gpu}
mkdir -p "$out"
[ -d shared ] && export HF_DNATOK_SHARED=$PWD/shared
export HF_DNATOK_WAIT=1 HF_DNATOK_CACHE=$PWD/.pytest_cache/hf_dnatok
"$python" -c "from hf_dnatok.engines.devices import check_device; check_device('cuda')" || exit 1
nvidia-smi --query-gpu=name,driver_version --format=csv | tee "$out/card.txt"

check() {
    for model in dnabert2 gena-lm nt-v2 plantcaduceus; do
        "$python" -m hf_dnatok_cli check "${HF_DNATOK_SHARED:-../shared}/tokenizers/$model" --device cuda || return 1
    done
}
tests() {
    "$python" -m pytest -q -m "not slow" -k "cuda and not emulated" \
        tests/cuda/test_engine.py tests/kernels tests/hf tests/batches
}
sanitizer() {
    # With the memory pool on, an overrun would land in the pool and go unseen.
    HF_DNATOK_TEST_NO_POOL=1 PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 \
        "$python" -m pytest -q -k "not emulated" tests/cuda/test_engine.py
}
benchmark() { "$python" scripts/benchmark.py gpu; }

[ $# -gt 0 ] || set -- check tests sanitizer benchmark
status=0
for step in "$@"; do
    "$step" 2>&1 | tee "$out/$step.log" || status=1
done
exit $status
