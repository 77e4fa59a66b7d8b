#!/usr/bin/env bash
# Every GPU check in one call: the speed targets, the tests on the GPU, then the other speed tables.
# Usage: gpu_check.sh UNIFESP/labels.csv
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."

python3 -c "import torch; assert torch.cuda.is_available(), 'no GPU'; print(torch.cuda.get_device_name())"
python3 experiments/speed.py gpu "$data"
OMP_NUM_THREADS=2 python3 -m pytest -n 12 -q
for table in cues ops job; do
    python3 experiments/speed.py "$table" "$data"
done
