#!/bin/bash
# Runs a bundle made by `cargo xtask gpu-bundle`.
#
#   run.sh                  all tests, then all examples
#   run.sh tests [ARG...]   all tests, with these arguments for the test harness
#   run.sh examples         all examples
#   run.sh NAME [ARG...]    the test, example or program of this name in contents.tsv
#
# WRAPPER="compute-sanitizer --error-exitcode 1" runs each under a tool. SIMULATE=1 uses the simulator,
# as a dry run. The folder that the bundle was built in must exist here or be creatable: build under
# /tmp if you are not root on the GPU host.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
files=${TMPDIR:-/tmp}/wavelith-bundle-$UID-$(cksum <"$here/files.tar.gz" | cut -d ' ' -f 1)

# The binaries hold absolute paths. What is missing at them is linked in, and only the links of an
# earlier bundle are replaced. The links stay, since several of these scripts may be running.
unpack() {
  tar -xzf "$here/files.tar.gz" -C "$files"
  while IFS= read -r -d '' path; do
    path=${path#"$files"}
    if [ -d "$files$path" ]; then
      mkdir -p "$path"
    elif [ ! -e "$path" ] || [[ -L $path && $(readlink "$path") == */wavelith-bundle-* ]]; then
      ln -sfn "$files$path" "$path"
    fi
  done < <(find "$files" -mindepth 1 -print0)
  touch "$files/.done"
}
mkdir -p -m 700 "$files"
[ -O "$files" ] || { echo "$files belongs to another user" >&2; exit 1; }
(
  flock 9
  [ -e "$files/.done" ] || unpack
) 9<"$here/contents.tsv"

if [ -n "${SIMULATE:-}" ]; then
  simulator=$(awk -F '\t' '$1 == "simulator" { print $4; exit }' "$here/contents.tsv")
  export WAVELITH_CUDA_DRIVER=${simulator:?this bundle has no simulator} WAVELITH_NVRTC=$simulator
else
  export WAVELITH_TEST_GPU=1
fi

wanted=${1:-all}
shift || true
ran=0
failed=()
while IFS=$'\t' read -r -u 3 kind name package executable; do
  case "$wanted:$kind" in
    all:test | all:example | tests:test | examples:example) ;;
    # A program's unit tests have its name too.
    "$name:test") grep -q "^program"$'\t'"$name"$'\t' "$here/contents.tsv" && continue ;;
    "$name:example" | "$name:program") ;;
    *) continue ;;
  esac
  echo "== $kind $name of $(basename "$package")" >&2
  ran=$((ran + 1))
  # shellcheck disable=SC2086 # the wrapper is a command with arguments
  (if [ "$kind" = test ]; then cd "$package"; fi; ${WRAPPER:-} "$files$executable" "$@") || failed+=("$name")
done 3<"$here/contents.tsv"

echo "== $ran ran, ${#failed[@]} failed ${failed[*]}" >&2
[ "$ran" -gt 0 ] && [ "${#failed[@]}" = 0 ]
