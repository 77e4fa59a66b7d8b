#!/usr/bin/env bash
# Every GPU check in one call: the speed targets, the tests on the GPU, then the other speed tables.
# A step that fails does not stop the others. Further arguments go to speed.py.
# Usage: gpu_check.sh UNIFESP/labels.csv [--work FOLDER]
set -euo pipefail
data=$(realpath "$1")
shift
cd "$(dirname "$0")/.."

python3 -c "import torch; assert torch.cuda.is_available(), 'no GPU'; print(torch.cuda.get_device_name())"
status=0
python3 experiments/speed.py gpu "$data" "$@" || status=1
OMP_NUM_THREADS=2 python3 -m pytest -n 12 -q || status=1
for table in cues ops job; do
    python3 experiments/speed.py "$table" "$data" "$@" || status=1
done
exit $status
