#!/usr/bin/env bash
# Every GPU check in one call: the tests on the GPU, then the speed tables. Usage: gpu_check.sh UNIFESP/labels.csv
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."

python3 -c "import torch; assert torch.cuda.is_available(), 'no GPU'; print(torch.cuda.get_device_name())"
OMP_NUM_THREADS=2 python3 -m pytest -n 12 -q
for table in ops job; do
    python3 experiments/speed.py "$table" "$data"
done
