// The pixel operations, from a decoded image to the result. The twin of wavelith_core::pixels::Operations.
//
// A thread block makes kOperateRows rows of 32 columns, from one band of source rows after another. Its threads take
// the band through the steps into shared memory, resample that across, and add the narrowed rows to their own.
#include "channels.cuh"
#include "icc.cuh"
#include "store.cuh"

namespace {

constexpr u32 kWarps = kOperateThreads / kWarpSize;
// A band has up to kBandRows rows. A wide one is held in parts of kHeldColumns, so that each warp has a row.
constexpr u32 kHeld = 2304, kHeldColumns = kHeld / kWarps, kBandRows = 32;
// The rows of a band, and of the result, that a thread works on.
constexpr u32 kOwnBandRows = kBandRows / kWarps, kOwnRows = kOperateRows / kWarps;

// The start of a sum. Unlike 0, it leaves a negative zero as it is.
constexpr float kNothing = -0.0f;

// A position's first sample, their count, and their weights.
struct Taps {
  u32 first, count;
  const float* weights;
};

struct Shared {
  float held[3][kHeld];
  float narrowed[3][kBandRows][kWarpSize];
  // Of the block's columns and rows. Past the result's edge, they repeat its last.
  Taps across[kWarpSize], down[kOperateRows];
};

DEVICE Taps tapsAt(const OperateTask& task, int axis, u32 position) {
  const float* numbers = global((const float*)task.weights[axis]) + u64(position) * task.strides[axis];
  return {__float_as_uint(__ldg(numbers)), __float_as_uint(__ldg(numbers + 1)), numbers + kWeightsHeader};
}

template <int kCount, int kSize> DEVICE void roundTo(const OperateTask& task, float (&values)[kSize]) {
  if (!task.rounds) return;
#pragma unroll
  for (int c = 0; c < kCount; c++) values[c] = fminf(fmaxf(floorf(values[c] + 0.5f), task.range[0]), task.range[1]);
}

// With kBytes, the source is of unsigned bytes and there are no curves or inks.
template <int kPicks, bool kBytes> DEVICE void applySteps(const OperateTask& task, float (&pixel)[4]) {
  if (!kBytes && task.curveCount) {
#pragma unroll 1
    for (u32 i = 0; i < task.curveCount; i++)
#pragma unroll
      for (int c = 0; c < kPicks; c++) pixel[c] = applyCurve(task.curves[i], pixel[c], c);
    roundTo<kPicks>(task, pixel);
  }
  if (kPicks == 4) cmykToRgb(pixel, task.full), roundTo<3>(task, pixel);
  if (kPicks == 1) return;
  if (task.colours) convertColour(pixel, (const float4*)task.colours, task.toGrid, task.full), roundTo<3>(task, pixel);
  if (task.target.count == 1) rgbToGray(pixel), roundTo<1>(task, pixel);
}

// The samples that some positions need between them.
template <int kCount> DEVICE uint2 spanOf(const Taps (&taps)[kCount]) {
  return make_uint2(taps[0].first, taps[kCount - 1].first + taps[kCount - 1].count);
}

// Takes `size` pixels of the source from `corner` through the steps, and holds them row after row.
template <int kPicks, bool kBytes>
DEVICE void hold(const OperateTask& task, uint2 corner, uint2 size, Shared& shared) {
  const u32 pixelStride = task.pixelStride, type = task.sourceType;
  const u64 rowStride = task.rowStride, start = corner.y * rowStride + u64(corner.x) * pixelStride;
  // Multiplying by this divides by the width, exactly for numbers below kHeld.
  const u32 inverse = ((1 << 20) + size.x - 1) / size.x;
#pragma unroll 1
  for (u32 at = threadIdx.x; at < size.x * size.y; at += kOperateThreads) {
    const u32 y = at * inverse >> 20;
    const u64 offset = start + y * rowStride + (at - y * size.x) * pixelStride;
    float pixel[4];
#pragma unroll
    for (int c = 0; c < kPicks; c++) {
      const u8* sample = global((const u8*)task.picks[c]) + offset;
      pixel[c] = kBytes ? float(*sample) : floatOfWord(type, loadWord(sample, type));
    }
    applySteps<kPicks, kBytes>(task, pixel);
#pragma unroll
    for (int c = 0; c < (kPicks == 1 ? 1 : 3); c++) shared.held[c][at] = pixel[c];
  }
}

// Fills `shared.narrowed` with the band of `height` rows from `top`, resampled across.
template <int kPicks, bool kBytes>
DEVICE void narrowBand(const OperateTask& task, uint2 columns, u32 top, u32 height, Shared& shared) {
  constexpr int kChannels = kPicks == 1 ? 1 : 3;
  const u32 lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
#pragma unroll 1
  for (u32 left = columns.x; left < columns.y; left += kHeldColumns) {
    const u32 width = min(kHeldColumns, columns.y - left);
    hold<kPicks, kBytes>(task, make_uint2(left, top), make_uint2(width, height), shared);
    __syncthreads();
    const Taps across = shared.across[lane];
    float sums[kOwnBandRows][kChannels];
#pragma unroll
    for (u32 j = 0; j < kOwnBandRows; j++)
#pragma unroll
      for (int c = 0; c < kChannels; c++) sums[j][c] = left > columns.x ? shared.narrowed[c][warp + j * kWarps][lane] : kNothing;
#pragma unroll 1
    for (u32 x = max(left, across.first), end = min(left + width, across.first + across.count); x < end; x++) {
      const float weight = __ldg(global(across.weights) + (x - across.first));
#pragma unroll
      for (u32 j = 0; j < kOwnBandRows; j++) {
        const u32 y = warp + j * kWarps;
        if (y >= height) break;
#pragma unroll
        for (int c = 0; c < kChannels; c++) sums[j][c] += shared.held[c][y * width + x - left] * weight;
      }
    }
#pragma unroll
    for (u32 j = 0; j < kOwnBandRows; j++) {
      if (left + width == columns.y) roundTo<kChannels>(task, sums[j]);
#pragma unroll
      for (int c = 0; c < kChannels; c++) shared.narrowed[c][warp + j * kWarps][lane] = sums[j][c];
    }
    __syncthreads();
  }
}

template <int kPicks, bool kBytes> DEVICE void makePatch(const OperateTask& task, u32 patch, Shared& shared) {
  constexpr int kChannels = kPicks == 1 ? 1 : 3;
  const u32 lane = threadIdx.x % kWarpSize, patchesAcross = (task.width + kWarpSize - 1) / kWarpSize;
  const u32 left = patch % patchesAcross * kWarpSize, top = patch / patchesAcross * kOperateRows;
  const u32 x = left + lane, ownRow = threadIdx.x / kWarpSize * kOwnRows;
  if (threadIdx.x < kWarpSize) shared.across[lane] = tapsAt(task, 0, min(x, task.width - 1));
  if (threadIdx.x < kOperateRows) shared.down[threadIdx.x] = tapsAt(task, 1, min(top + threadIdx.x, task.height - 1));
  __syncthreads();
  const uint2 columns = spanOf(shared.across), rows = spanOf(shared.down);

  float sums[kOwnRows][kChannels];
#pragma unroll
  for (u32 j = 0; j < kOwnRows; j++)
#pragma unroll
    for (int c = 0; c < kChannels; c++) sums[j][c] = kNothing;
  const u32 bandRows = min(kBandRows, kHeld / max(1u, min(columns.y - columns.x, kHeldColumns)));
#pragma unroll 1
  for (u32 band = rows.x; band < rows.y && columns.x < columns.y; band += bandRows) {
    const u32 end = min(band + bandRows, rows.y);
    narrowBand<kPicks, kBytes>(task, columns, band, end - band, shared);
#pragma unroll
    for (u32 j = 0; j < kOwnRows; j++) {
      const Taps down = shared.down[ownRow + j];
#pragma unroll 1
      for (u32 y = max(band, down.first); y < min(end, down.first + down.count); y++) {
        const float weight = __ldg(global(down.weights) + (y - down.first));
#pragma unroll
        for (int c = 0; c < kChannels; c++) sums[j][c] += shared.narrowed[c][y - band][lane] * weight;
      }
    }
  }

  if (x >= task.width) return;
#pragma unroll
  for (u32 j = 0; j < kOwnRows; j++) {
    const u32 y = top + ownRow + j;
    if (y >= task.height) break;
    roundTo<kChannels>(task, sums[j]);
    const bool isPadding = shared.across[lane].count == 0 || shared.down[ownRow + j].count == 0;
#pragma unroll
    for (int c = 0; c < kChannels; c++) {
      if (c >= task.target.count) break;
      const float value = isPadding ? task.padding[c] : sums[j][c];
      storeOne(task.target, task.target.channels[c], x, y, task.rounds ? u32(int(value)) : __float_as_uint(value));
    }
  }
}

}  // namespace

KERNEL __launch_bounds__(kOperateThreads, 4) operate(TaskArgs args) {
  __shared__ OperateTask task;
  __shared__ Shared shared;
  const Slice slice = global(args.slices)[blockIdx.y];
  if (blockIdx.x >= slice.count) return;
  const u64* from = (const u64*)((const OperateTask*)global(slice.tasks) + global(slice.owners)[blockIdx.x]);
  if (threadIdx.x < sizeof(task) / sizeof(u64)) ((u64*)&task)[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  const u32 patch = blockIdx.x - task.firstGroup;
  if (task.pickCount == 1) makePatch<1, false>(task, patch, shared);
  else if (task.pickCount == 4) makePatch<4, false>(task, patch, shared);
  else if (task.sourceType == kSampleU8 && !task.curveCount) makePatch<3, true>(task, patch, shared);
  else makePatch<3, false>(task, patch, shared);
}
