#!/usr/bin/env bash
# Packages the published crates, and builds a new project from those alone. Its programs are the
# manual's examples, today's and the last release's, which run on the simulator.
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
  for licence in LICENSE-*; do cmp "$licence" "$project/$name/$licence"; done
  echo "${name%-*} = { path = \"$name\" }" >>"$project/Cargo.toml"
  unoptimised+=(--config "profile.dev.package.${name%-*}.opt-level=0")
done

# Adds the Rust examples of the manual in a folder, as programs whose names start with a word.
add_manual() {
  awk -v to="$project/src/bin/$2" '/^```/ { inside = /^```rust/; count += inside; next }
    inside { print > (to count ".rs") }' "$1"/docs/{rust,session}.md
}
add_program() {
  printf '\n[[bin]]\nname = "%s"\npath = "%s"\n' "$1" "$2" >>"$project/Cargo.toml"
}

add_manual . example
add_program vector_add "$project"/wavelith-cuda-*/examples/vector_add.rs
add_program packaged "$project"/wavelith-cli-*/src/main.rs
released=$PWD/target/released
if [ -d "$released" ]; then
  add_manual "$released" released
  for example in "$released"/crates/wavelith{/examples/folder_to_tensor,-cuda/examples/{vector_add,forward_pass}}.rs; do
    add_program "released_$(basename "$example" .rs)" "$example"
  done
fi
export CARGO_TARGET_DIR=$PWD/target
cargo build --quiet "${unoptimised[@]}" --manifest-path "$project/Cargo.toml"

PATH=$CARGO_TARGET_DIR/debug:$PATH
for example in "$project"/src/bin/example*.rs vector_add; do "$(basename "$example" .rs)"; done
cp fixtures/tiff/jpeg.svs "$project"
(cd "$project" && packaged decode jpeg.svs -o slide.png --device cuda)

if [ -d "$released" ]; then
  cd "$released"
  for example in "$project"/src/bin/released*.rs released_{vector_add,forward_pass}; do "$(basename "$example" .rs)"; done
  mkdir "$project/pictures" && cp fixtures/sample.jp2 "$project/pictures"
  released_folder_to_tensor "$project/pictures" 24
else
  echo "SKIPPED: the history lacks the release, so its Rust manual is not run"
fi
