#!/usr/bin/env bash
# Whole pictures against pydicom, OpenSlide, tifffile and pylibCZIrw.
set -euo pipefail
files=(fixtures/containers)
for path in ../shared/corpus/*/{dicom,tiff,czi} ../shared/bench/sources/slide.svs; do
  if [ -e "$path" ]; then files+=("$path"); else echo "SKIPPED: there is no $path"; fi
done
python fixtures/compare_containers.py target/release/wavelith "${files[@]}"
