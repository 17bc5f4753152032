#!/usr/bin/env bash
# Seeded random streams from OpenJPEG's and OpenJPH's encoders, against their sources and OpenJPEG's decoder.
set -euo pipefail
python fixtures/sweep_j2k.py target/release/wavelith --count 500
