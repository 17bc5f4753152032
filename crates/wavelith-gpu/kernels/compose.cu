// Pixels from samples that are already decoded: palettes, chroma upsampling and YCbCr, but also plain
// copies of rectangles, and zeros for images that failed.
#include "store.cuh"

namespace {

DEVICE u32 sampleIndex(const ChannelSource& source, int axis, int pixel) {
  const u32 at = max(pixel + source.phase[axis], 0), step = source.step[axis];
  return min(step == 1 ? at : at / step, source.last[axis]);
}

DEVICE void fetchRun(const ComposeTask& task, const ChannelSource& source, int x, int y, u32 (&words)[kRun]) {
  const u8* row = global(source.address) + sampleIndex(source, 1, y) * source.rowStride;
#pragma unroll
  for (int i = 0; i < kRun; i++) {
    u32 word = loadWord(row + sampleIndex(source, 0, x + i) * source.pixelStride, task.sourceType);
    if (source.palette) word = global(source.palette)[clamp<int>(word, 0, source.lastEntry)];
    word <<= source.rewrap;
    words[i] = task.rewrapsSigned ? u32(int(word) >> source.rewrap) : word >> source.rewrap;
  }
}

template <int kChannels> DEVICE void composeRuns(const ComposeTask& task, u32 firstRun) {
  const u32 across = (task.width + kRun - 1) / kRun;
  for (u32 run = threadIdx.x; run < kComposeRuns; run += blockDim.x) {
    const u32 y = (firstRun + run) / across, x = (firstRun + run) % across * kRun;
    if (y >= task.height) return;
    u32 words[kChannels][kRun];
#pragma unroll
    for (int c = 0; c < kChannels; c++) fetchRun(task, task.sources[c], x, y, words[c]);
    if (kChannels == 3 && task.isYcc)
#pragma unroll
      for (int i = 0; i < kRun; i++) yccToRgb(task.ycc, words[0][i], words[1 % kChannels][i], words[2 % kChannels][i]);
    storeRun(task.target, x, y, task.width, words);
  }
}

}  // namespace

// A thread block takes kComposeRuns consecutive runs of one task.
KERNEL __launch_bounds__(kComposeThreads) compose(TaskArgs args) {
  __shared__ ComposeTask task;
  const Slice slice = global(args.slices)[blockIdx.y];
  if (blockIdx.x >= slice.count) return;
  const u64* from = (const u64*)((const ComposeTask*)global(slice.tasks) + global(slice.owners)[blockIdx.x]);
  if (threadIdx.x < sizeof(task) / sizeof(u64)) ((u64*)&task)[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  const u32 firstRun = (blockIdx.x - task.firstGroup) * kComposeRuns;
  if (task.target.count == 3) composeRuns<3>(task, firstRun);
  else composeRuns<1>(task, firstRun);
}

// Zeros the images whose decoding failed, which is only known now. Nearly always it does nothing.
KERNEL __launch_bounds__(kComposeThreads) erase(EraseArgs args) {
  const Suspect suspect = global(args.suspects)[blockIdx.x];
  if (suspect.status != kKnownToFail && !(global(args.status)[suspect.status] & kFatal)) return;
  for (u32 c = 0; c < args.planeCount; c++) {
    const Plane plane = global(args.planes)[c];
    u8* const first = global(plane.channel.address) + suspect.image * args.imageStride;
    for (u32 y = blockIdx.y; y < plane.height; y += gridDim.y)
      for (u32 x = threadIdx.x; x < plane.width; x += blockDim.x)
        for (u32 byte = 0; byte < args.size; byte++)
          first[y * plane.channel.rowStride + x * plane.channel.pixelStride + byte] = 0;
  }
}
