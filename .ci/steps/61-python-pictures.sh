#!/usr/bin/env bash
# Files as other programs really write them, through the installed wheel, on the CPU and the simulator.
set -euo pipefail
pictures=../shared/pictures
if [ ! -f "$pictures/check_pictures.py" ]; then
  echo "SKIPPED: there are no pictures at $pictures"
  exit
fi
status=0
python "$pictures/check_pictures.py" "$pictures" || status=1
WAVELITH_CUDA_DRIVER=$(cargo run --quiet --package cuda-sim)
export WAVELITH_CUDA_DRIVER
python "$pictures/check_pictures.py" "$pictures" --device cuda || status=1
exit "$status"
