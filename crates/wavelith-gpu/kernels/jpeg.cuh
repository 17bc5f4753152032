// What the JPEG kernels share: finding a thread block's task, and sums over a thread block.
// src/stages/jpeg/mod.rs explains the design.
#pragma once
#include "generated/shared.cuh"

// The task of this thread block, or null if it has none.
template <class Task> DEVICE const Task* findTask(const JpegArgs& args) {
  const Slice slice = global(args.slices)[blockIdx.y];
  if (blockIdx.x >= slice.count) return nullptr;
  return global((const Task*)slice.tasks) + global(slice.owners)[blockIdx.x];
}

template <class T = u32> DEVICE T* scratchAt(const JpegArgs& args, u32 word) { return (T*)(global(args.scratch) + word); }

// Reports a fault in an interval's data, or in the marker after it. The status word keeps the one that the CPU would
// meet first: that of the earliest place, and within an interval the greatest.
DEVICE void report(const JpegArgs& args, const JpegScan& scan, u32 interval, u32 fault) {
  const u32 place = 2 * interval + (fault == kJpegBadRestart || fault == kJpegMissingRestart);
  atomicMax(global(args.status) + scan.status, ~place * 2 * kJpegBadCodeWord | fault | (scan.isLenient ? 0 : kFatal));
}

// Whether an earlier launch has failed the image. What it left in scratch memory must then not be followed.
DEVICE bool hasFailed(const JpegArgs& args, const JpegScan& scan) { return global(args.status)[scan.status] & kFatal; }

// A lenient picture is gray from the unit, or the lossless row, that needs a later block of the interval than these.
DEVICE u32 soundBlocks(const JpegArgs& args, u32 intervalList, u32 interval) {
  return scratchAt<JpegInterval>(args, intervalList)[interval].soundBlocks;
}

// Threads copy a struct together, in the widest units that it is aligned for.
template <u32 kThreads, class Unit = uint4, class T> DEVICE void copyTogether(T& to, const T& from) {
  static_assert(sizeof(T) % sizeof(Unit) == 0, "");
  for (u32 i = threadIdx.x; i < sizeof(T) / sizeof(Unit); i += kThreads) ((Unit*)&to)[i] = ((const Unit*)&from)[i];
}

// The sum of this lane's value and those of the lanes below it.
DEVICE u32 sumInWarp(u32 value) {
#pragma unroll
  for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
    const u32 below = __shfl_up_sync(kAllLanes, value, distance);
    if (threadIdx.x % kWarpSize >= distance) value += below;
  }
  return value;
}

struct Sums {
  u32 before, total;
};

// The sums of the earlier threads' values, and of all. It is also a barrier.
template <u32 kThreads> DEVICE Sums sumInGroup(u32 value) {
  __shared__ u32 warps[kThreads / kWarpSize];
  const u32 lane = threadIdx.x % kWarpSize, upToHere = sumInWarp(value);
  __syncthreads();
  if (lane == kWarpSize - 1) warps[threadIdx.x / kWarpSize] = upToHere;
  __syncthreads();
  const u32 own = lane < kThreads / kWarpSize ? warps[lane] : 0, upToWarp = sumInWarp(own);
  return {__shfl_sync(kAllLanes, upToWarp - own, threadIdx.x / kWarpSize) + upToHere - value,
          __shfl_sync(kAllLanes, upToWarp, kWarpSize - 1)};
}

// The sum of a component's differences from `first` to `last`, modulo 2^16, from what `jpegSums` stored.
DEVICE u32 sumOfDifferences(const JpegArgs& args, const JpegSums& sums, u32 first, u32 last) {
  auto upTo = [&](u32 at) { return scratchAt<u16>(args, sums.inRuns)[at] + scratchAt(args, sums.bases)[at / kJpegRun]; };
  return upTo(last) - (first ? upTo(first - 1) : 0);
}

// For a number below 2^17 and a sampling factor, which is 1 to 4.
DEVICE u32 divideBySmall(u32 number, u32 factor) { return factor == 3 ? __umulhi(number, 0x55555556) : number >> factor / 2; }
