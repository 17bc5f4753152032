// What the two block decoders share: from a decoded magnitude to a coefficient, and reporting damage.
#pragma once
#include "generated/shared.cuh"

struct Dequantiser {
  u32 roiShift;
  float step;
  bool reversible;

  DEVICE explicit Dequantiser(const Job& job)
      : roiShift(job.roiShift), step(job.step), reversible(job.style & kReversible) {}

  // `magnitude` has one fraction bit; `sign` is 0 or 1. The result is an integer or a float's bits.
  DEVICE u32 operator()(u32 magnitude, u32 sign) const {
    if (magnitude >> 1 >> roiShift) magnitude >>= roiShift;
    return reversible ? ((magnitude >> 1) ^ -sign) + sign : __float_as_uint(float(magnitude) * step) | sign << 31;
  }
};

DEVICE void reportDamage(const BlockArgs& args, const Job& job, u32 cause) {
  atomicOr(global(args.status) + job.image, cause | (job.style & kLenient ? 0 : kFatal));
}

// The length that stands before each segment of a block that can have several.
DEVICE u32 segmentLength(const u8* header) { return header[0] | header[1] << 8 | header[2] << 16; }

// Copies a table to shared memory, for the whole thread block.
template <class T> DEVICE void loadShared(T& to, const T* from) {
  for (u32 i = threadIdx.x; i < sizeof(T) / sizeof(uint4); i += blockDim.x)
    ((uint4*)&to)[i] = ((const uint4*)global(from))[i];
  __syncthreads();
}
