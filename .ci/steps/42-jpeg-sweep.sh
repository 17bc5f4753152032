#!/usr/bin/env bash
# Seeded random files from libjpeg-turbo's encoder, against its decoder.
set -euo pipefail
python fixtures/sweep_jpeg.py target/release/wavelith --count 500
