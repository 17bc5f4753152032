#!/usr/bin/env bash
# Seeded random files from jxrlib's encoder, against its decoder.
set -euo pipefail
python fixtures/sweep_jxr.py target/release/wavelith --count 300
