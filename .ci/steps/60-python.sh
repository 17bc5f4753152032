#!/usr/bin/env bash
# Builds and installs the wheel as a user would, and tests that, with the simulator for a GPU.
set -euo pipefail
rm -rf target/dist
pip wheel --quiet --no-deps --no-build-isolation --wheel-dir target/dist .
pip install --quiet --no-deps --force-reinstall target/dist/wavelith-*-abi3-*.whl

# Outside the checkout, so that only the installed files are seen.
(cd "$(mktemp -d)" && python -m mypy.stubtest wavelith._native --mypy-config-file "$OLDPWD/pyproject.toml")

WAVELITH_CUDA_DRIVER=$(cargo run --quiet --package cuda-sim)
export WAVELITH_CUDA_DRIVER
pytest
