#!/usr/bin/env bash
# Packages the published crates, and builds a new project from those alone. Its programs are the
# manual's examples, which run on the simulator.
set -euo pipefail
WAVELITH_CUDA_DRIVER=$(cargo run --quiet --package cuda-sim)
export WAVELITH_CUDA_DRIVER WAVELITH_NVRTC=$WAVELITH_CUDA_DRIVER WAVELITH_CUDA_CACHE=''

rm -rf target/package
cargo package --quiet --workspace --exclude cuda-sim --exclude xtask --exclude wavelith-py --no-verify --allow-dirty
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
mkdir -p "$project/src/bin"
cp Cargo.lock "$project"
cat >"$project/Cargo.toml" <<EOF
[package]
name = "manual"
edition = "2024"

[dependencies]
wavelith = "*"
wavelith-cli = "*"
wavelith-cuda = "*"

# As in the workspace, so that the dependencies need not be built again.
[profile.dev]
opt-level = 1
debug = false

[patch.crates-io]
EOF
unoptimised=()
for package in target/package/*.crate; do
  name=$(basename "$package" .crate)
  tar -xzf "$package" -C "$project"
  echo "${name%-*} = { path = \"$name\" }" >>"$project/Cargo.toml"
  unoptimised+=(--config "profile.dev.package.${name%-*}.opt-level=0")
done

awk -v to="$project/src/bin/example" '/^```/ { inside = /^```rust/; count += inside; next }
  inside { print > (to count ".rs") }' docs/rust.md docs/session.md
cp "$project"/wavelith-cuda-*/examples/vector_add.rs "$project/src/bin"
cp -r "$project"/wavelith-cuda-*/kernels "$project/src"
export CARGO_TARGET_DIR=$PWD/target
cargo build --quiet "${unoptimised[@]}" --manifest-path "$project/Cargo.toml"
for example in "$project"/src/bin/*.rs; do
  "$CARGO_TARGET_DIR/debug/$(basename "$example" .rs)"
done
