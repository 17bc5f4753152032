#!/bin/bash
# The runtime's examples on the simulator, and its use of NVIDIA's headers and real compiler, which
# come from NVIDIA's wheels and need no GPU.
set -euo pipefail

wheels=target/cuda-runtime-wheels
if [ ! -e "$wheels/.done" ]; then
  python3 -m pip install --quiet --no-deps --upgrade --target "$wheels/lib/python3/site-packages" \
    nvidia-cuda-runtime==13.0.96 nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-nvrtc-cu12==12.2.140
  touch "$wheels/.done"
fi
nvidia=$wheels/lib/python3/site-packages/nvidia
python3 .ci/check_cuda_headers.py "$nvidia/cu13/include" "$nvidia/cuda_runtime/include"

# The folder looks like a Python environment, so the runtime has to find the compiler by itself.
VIRTUAL_ENV=$PWD/$wheels WAVELITH_CUDA_CACHE='' cargo test --quiet --package wavelith-cuda --tests -- --ignored

simulator=$(cargo run --quiet --package cuda-sim)
export WAVELITH_CUDA_DRIVER=$simulator WAVELITH_NVRTC=$simulator WAVELITH_CUDA_CACHE=''
CUDA_SIM_DRIVER_VERSION=12020 cargo test --quiet --package wavelith-cuda --test runtime
# The simulator stands in for cuBLAS too.
ln -sf "$simulator" "$wheels/libcublas.so"
for example in vector_add forward_pass overlap with_cudarc with_cublas benchmark; do
  LD_LIBRARY_PATH=$PWD/$wheels cargo run --quiet --package wavelith-cuda --example "$example" -- --quick
done
