#!/usr/bin/env bash
# The last release's own Python tests and program examples, against the installed wheel and today's program.
# Its Rust manual is run with the packages.
set -euo pipefail
if [ ! -d target/released ]; then
  echo "SKIPPED: the history lacks the release, so its tests and examples are not run"
  exit
fi

# A test may be here only because a refusal was lifted or a wrong result corrected.
outdated=(
  # RLE was refused. It is now read, and that file, which has no real RLE in it, is found to be cut short.
  python/tests/test_files.py::test_errors_name_the_file
)

if grep --invert-match --line-regexp --fixed-strings --file api/rust.txt target/released/api/rust.txt; then
  echo "These lines of the released Rust interface have gone or changed."
  exit 1
fi

WAVELITH_CUDA_DRIVER=$(cargo run --quiet --package cuda-sim)
export WAVELITH_CUDA_DRIVER
program=$PWD/target/release/wavelith
cd target/released
pytest --quiet "${outdated[@]/#/--deselect=}"
sed -n 's/^\$ wavelith //p' docs/program.md | xargs --verbose -L 1 "$program" >/dev/null
