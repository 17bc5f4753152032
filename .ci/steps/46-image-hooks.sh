#!/usr/bin/env bash
# The hooks for the `image` crate, which plain `cargo test` leaves out with their feature.
set -euo pipefail
cargo test --features wavelith/image --test facade image_hooks
