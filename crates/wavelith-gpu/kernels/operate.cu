// The pixel operations, from a decoded image to the result. The twin of wavelith_core::pixels::Operations.
//
// A warp makes kOperateRows rows of 32 columns. It takes each source row that they need through the steps
// once, into shared memory; each lane resamples that across for its column, and adds it to its rows.
#include "channels.cuh"
#include "icc.cuh"
#include "store.cuh"

namespace {

// The source pixels that a warp holds at once.
constexpr u32 kHeld = 128;

// A position's first sample, their count, and their weights.
struct Taps {
  u32 first, count;
  const float* weights;
};

DEVICE Taps tapsAt(const OperateTask& task, int axis, u32 position) {
  const float* numbers = global((const float*)task.weights[axis]) + u64(position) * task.strides[axis];
  return {__float_as_uint(__ldg(numbers)), __float_as_uint(__ldg(numbers + 1)), numbers + kWeightsHeader};
}

// What the loops need of a task, in registers.
struct Rounder {
  bool rounds;
  float least, greatest;

  template <int kCount, int kSize> DEVICE void apply(float (&values)[kSize]) const {
    if (!rounds) return;
#pragma unroll
    for (int c = 0; c < kCount; c++) values[c] = fminf(fmaxf(floorf(values[c] + 0.5f), least), greatest);
  }
};

// With kBytes, the source is of unsigned bytes and there are no curves or inks.
template <int kPicks, bool kBytes> DEVICE void applySteps(const OperateTask& task, const Rounder& round, float (&pixel)[4]) {
  if (!kBytes && task.curveCount) {
#pragma unroll 1
    for (u32 i = 0; i < task.curveCount; i++)
#pragma unroll
      for (int c = 0; c < kPicks; c++) pixel[c] = applyCurve(task.curves[i], pixel[c], c);
    round.apply<kPicks>(pixel);
  }
  if (kPicks == 4) cmykToRgb(pixel, task.full), round.apply<3>(pixel);
  if (kPicks == 1) return;
  if (task.colours) convertColour(pixel, (const float4*)task.colours, task.toGrid, task.full), round.apply<3>(pixel);
  if (task.target.count == 1) rgbToGray(pixel), round.apply<1>(pixel);
}

template <int kPicks, bool kBytes> DEVICE void makePatch(const OperateTask& task, u32 patch, float (*held)[kHeld]) {
  constexpr int kChannels = kPicks == 1 ? 1 : 3;
  const u32 lane = threadIdx.x % kWarpSize, patchesAcross = (task.width + kWarpSize - 1) / kWarpSize;
  const u32 x = patch % patchesAcross * kWarpSize + lane, top = patch / patchesAcross * kOperateRows;
  if (top >= task.height) return;
  const Rounder round = {task.rounds != 0, task.range[0], task.range[1]};
  // Each lane has the taps of its column, and lane j those of row j too.
  const Taps across = tapsAt(task, 0, min(x, task.width - 1));
  const Taps down = tapsAt(task, 1, min(top + min(lane, kOperateRows - 1), task.height - 1));
  auto spanOf = [](const Taps& taps) {
    return make_uint2(__shfl_sync(kAllLanes, taps.first, 0), __shfl_sync(kAllLanes, taps.first + taps.count, kWarpSize - 1));
  };
  const uint2 columns = spanOf(across), rows = spanOf(down);

  float sums[kOperateRows][kChannels];
#pragma unroll
  for (u32 j = 0; j < kOperateRows; j++)
#pragma unroll
    for (int c = 0; c < kChannels; c++) sums[j][c] = -0.0f;
  const u32 pixelStride = task.pixelStride, type = task.sourceType;
  for (u32 sourceY = rows.x; sourceY < rows.y; sourceY++) {
    const u8* row[kPicks];
#pragma unroll
    for (int c = 0; c < kPicks; c++) row[c] = global((const u8*)task.picks[c]) + sourceY * task.rowStride;
    const bool isPart = lane < kOperateRows && sourceY - down.first < down.count;
    const float ownWeight = isPart ? __ldg(down.weights + (sourceY - down.first)) : 0.0f;
    const u32 parts = __ballot_sync(kAllLanes, isPart);
    if (!parts) continue;

    float narrowed[kChannels];
#pragma unroll
    for (int c = 0; c < kChannels; c++) narrowed[c] = -0.0f;
    for (u32 start = columns.x; start < columns.y; start += kHeld) {
      const u32 end = min(start + kHeld, columns.y);
      __syncwarp();
      for (u32 at = start + lane; at < end; at += kWarpSize) {
        float pixel[4];
#pragma unroll
        for (int c = 0; c < kPicks; c++) {
          const u8* sample = row[c] + u64(at) * pixelStride;
          pixel[c] = kBytes ? float(*sample) : floatOfWord(type, loadWord(sample, type));
        }
        applySteps<kPicks, kBytes>(task, round, pixel);
#pragma unroll
        for (int c = 0; c < kChannels; c++) held[c][at - start] = pixel[c];
      }
      __syncwarp();
      for (u32 at = max(start, across.first), stop = min(end, across.first + across.count); at < stop; at++) {
        const float weight = __ldg(across.weights + (at - across.first));
#pragma unroll
        for (int c = 0; c < kChannels; c++) narrowed[c] += held[c][at - start] * weight;
      }
    }
    round.apply<kChannels>(narrowed);
#pragma unroll
    for (u32 j = 0; j < kOperateRows; j++) {
      if (!(parts >> j & 1)) continue;
      const float weight = __shfl_sync(kAllLanes, ownWeight, j);
#pragma unroll
      for (int c = 0; c < kChannels; c++) sums[j][c] += narrowed[c] * weight;
    }
  }

  const u32 paddedRows = __ballot_sync(kAllLanes, down.count == 0);
  if (x >= task.width) return;
#pragma unroll
  for (u32 j = 0; j < kOperateRows; j++) round.apply<kChannels>(sums[j]);
#pragma unroll
  for (int c = 0; c < kChannels; c++) {
    if (c >= task.target.count) break;
    const Channel channel = task.target.channels[c];
#pragma unroll
    for (u32 j = 0; j < kOperateRows; j++) {
      if (top + j >= task.height) break;
      const float value = across.count == 0 || paddedRows >> j & 1 ? task.padding[c] : sums[j][c];
      storeOne(task.target, channel, x, top + j, round.rounds ? u32(int(value)) : __float_as_uint(value));
    }
  }
}

}  // namespace

// A thread block takes consecutive patches of one task.
KERNEL __launch_bounds__(kOperateThreads) operate(TaskArgs args) {
  constexpr u32 kWarps = kOperateThreads / kWarpSize;
  __shared__ OperateTask task;
  __shared__ float held[kWarps][3][kHeld];
  const Slice slice = global(args.slices)[blockIdx.y];
  if (blockIdx.x >= slice.count) return;
  const u64* from = (const u64*)((const OperateTask*)global(slice.tasks) + global(slice.owners)[blockIdx.x]);
  if (threadIdx.x < sizeof(task) / sizeof(u64)) ((u64*)&task)[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  const u32 warp = threadIdx.x / kWarpSize, patch = (blockIdx.x - task.firstGroup) * kWarps + warp;
  if (task.pickCount == 1) makePatch<1, false>(task, patch, held[warp]);
  else if (task.pickCount == 4) makePatch<4, false>(task, patch, held[warp]);
  else if (task.sourceType == kSampleU8 && !task.curveCount) makePatch<3, true>(task, patch, held[warp]);
  else makePatch<3, false>(task, patch, held[warp]);
}
