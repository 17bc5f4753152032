// The last step of JPEG: from planes, or from lossless differences, to the caller's pixels.
#include "jpeg.cuh"
#include "store.cuh"

namespace {

// Rows that are upsampled at once. They depend on at most as many rows of a plane.
constexpr int kRows = 4;
static_assert(kRun == 4 && kJpegStripRows % kRows == 0, "");

// How to gather, from two words of a plane's row, the four samples that a run depends on.
struct Columns {
  u32 word, selector;
};

DEVICE Columns findColumns(const JpegSource& source, int x) {
  const bool filters = source.isSmooth && source.upsampling[0] == 2;
  auto column = [&](int i) {
    const int at = filters ? ((x - 1) >> 1) + i : divideBySmall(x + i, source.upsampling[0]);
    return u32(clamp(at, source.first[0], source.last[0]) - source.origin[0]);
  };
  Columns columns{column(0) / 4, 0};
#pragma unroll
  for (int i = 0; i < 4; i++) columns.selector |= (column(i) - 4 * columns.word) << 4 * i;
  return columns;
}

// libjpeg's triangle filter: three parts of the nearest sample to one of the next, on each axis that is doubled. It
// works on two pixels in a word, and keeps sums 16 times as large, so that the results are whole bytes.
DEVICE void smooth(const JpegSource& source, int x, u32 (&rows)[kRows]) {
  const bool across = source.upsampling[0] == 2, down = source.upsampling[1] == 2, isOdd = x & 1;
  u32 sums[2][kRows];
#pragma unroll
  for (int pixel = 0; pixel < 2; pixel++) {
    // The selectors take the samples of this pixel and of the one two further on, and widen them.
    const u32 nearest = !across ? 0x4240 + 0x101 * pixel : 0x4140 + 0x101 * (pixel || !isOdd);
    const u32 next = !across ? nearest : pixel != isOdd ? nearest + 0x101 : nearest - 0x101;
#pragma unroll
    for (int j = 0; j < kRows; j++) sums[pixel][j] = 48 * __byte_perm(rows[j], 0, nearest) + 16 * __byte_perm(rows[j], 0, next);
  }
#pragma unroll
  for (int j = 0; j < kRows; j++) {
    u32 totals[2];
#pragma unroll
    for (int pixel = 0; pixel < 2; pixel++) {
      const bool isSecond = across ? pixel != isOdd : j % 2;
      const u32 rounding = across && down ? 8 - isSecond : 4 + 4 * isSecond;
      const u32 sum = down ? 3 * sums[pixel][1 + j / 2] + sums[pixel][j / 2 + j % 2 * 2] : 4 * sums[pixel][j];
      totals[pixel] = sum + rounding * 0x100010;
    }
    rows[j] = __byte_perm(totals[0], totals[1], 0x7351);
  }
}

// A channel's runs from the even row `y` on, each packed in a word.
DEVICE void upsample(const JpegArgs& args, const JpegSource& source, Columns columns, int x, int y, u32 (&rows)[kRows]) {
  const u32* plane = scratchAt(args, source.plane) + columns.word;
  const bool filters = source.isSmooth && source.upsampling[1] == 2;
#pragma unroll
  for (int j = 0; j < kRows; j++) {
    const int at = filters ? y / 2 - 1 + j : divideBySmall(y + j, source.upsampling[1]);
    const u32* row = plane + (clamp(at, source.first[1], source.last[1]) - source.origin[1]) * source.pitchWords;
    rows[j] = __byte_perm(row[0], columns.selector & 0x4444 ? row[1] : 0, columns.selector);
  }
  if (source.isSmooth) smooth(source, x, rows);
}

// As yccToRgb, which for bytes needs only 32 bits.
DEVICE void bytesToRgb(u32& first, u32& second, u32& third) {
  const int y = (first << 16) + 0x8000, cb = second - 128, cr = third - 128;
  auto channel = [&](int term) { return max(min((y + term) >> 16, 255), 0); };
  first = channel(int(kCrInRed) * cr);
  second = channel(int(kCbInGreen) * cb + int(kCrInGreen) * cr);
  third = channel(int(kCbInBlue) * cb);
}

// A strip is one run wide. Its runs are aligned in the output, and its rows are even in the picture.
template <int kChannels> DEVICE void makeStrip(const JpegArgs& args, const JpegPicture& task, u32 strip) {
  const u32 across = (task.size[0] + kRun - 1) / kRun;
  const int left = strip % across * kRun, top = strip / across * kJpegStripRows - task.start[1] % 2;
  const int x = task.start[0] + left, bottom = min(top + kJpegStripRows, task.size[1]);
  Columns columns[kChannels];
#pragma unroll
  for (int c = 0; c < kChannels; c++) columns[c] = findColumns(task.sources[c], x);
  for (int y = top; y < bottom;) {
    u32 rows[kChannels][kRows];
#pragma unroll
    for (int c = 0; c < kChannels; c++) upsample(args, task.sources[c], columns[c], x, task.start[1] + y, rows[c]);
#pragma unroll 1
    for (const int end = min(y + kRows, bottom); y < end; y++) {
      u32 words[kChannels][kRun];
#pragma unroll
      for (int c = 0; c < kChannels; c++) {
#pragma unroll
        for (int i = 0; i < kRun; i++) words[c][i] = __byte_perm(rows[c][0], 0, 0x4440 + i);
#pragma unroll
        for (int j = 1; j < kRows; j++) rows[c][j - 1] = rows[c][j];
      }
      if constexpr (kChannels == 3) {
        if (task.isYcc)
#pragma unroll
          for (int i = 0; i < kRun; i++) bytesToRgb(words[0][i], words[1][i], words[2][i]);
        if (task.inverts)
#pragma unroll
          for (int i = 0; i < 3 * kRun; i++) words[i % 3][i / 3] ^= 255;
      }
      if (y >= 0) storeRun(task.target, left, y, task.size[0], words);
    }
  }
}

// The interleaved differences of a run, two to a word.
template <int kChannels> struct Differences {
  u32 pairs[2 * kChannels];

  DEVICE void load(const u16* from) {
    const bool isAligned = u64(from) % sizeof(uint2) == 0;
#pragma unroll
    for (int i = 0; i < kChannels; i++, from += 4) {
      const uint2 four = isAligned ? *(const uint2*)from : make_uint2(from[0] | from[1] << 16, from[2] | from[3] << 16);
      pairs[2 * i] = four.x, pairs[2 * i + 1] = four.y;
    }
  }
  // Only the low 16 bits count.
  DEVICE u32 at(int channel, int pixel) const {
    const int index = pixel * kChannels + channel;
    return pairs[index / 2] >> index % 2 * 16;
  }
};

// Predictor 1 (T.81 H.1.2.1): a row's first sample comes from the one above, and each other from the one to its left.
template <int kChannels> DEVICE void sumRow(const JpegArgs& args, const JpegRows& task, int row) {
  constexpr u32 kStride = kWarpSize * kRun;
  const u32 reduce = task.reduce, y = (task.start[1] + row) << reduce;
  const u32 interval = y / task.intervalRows, restart = interval * task.intervalRows;
  const bool isSound = (y - restart + 1) * task.pitch <= soundBlocks(args, task.intervalList, interval);
  const u32 width = ((task.start[0] + task.size[0] - 1) << reduce) + 1;
  const u16* from = scratchAt<u16>(args, task.differences) + interval * task.intervalPitch + (y - restart) * task.pitch;
  u32 x = threadIdx.x % kWarpSize * kRun;
  Differences<kChannels> coming{};
  if (isSound && x < width) coming.load(from + x * kChannels);
  u32 carries[kChannels];
#pragma unroll
  for (int c = 0; c < kChannels; c++)
    carries[c] = task.firstPrediction + (isSound && y > restart ? sumOfDifferences(args, task.columns[c], restart, y - 1) : 0);
  for (u32 done = 0; done < width; done += kStride, x += kStride) {
    const Differences<kChannels> differences = coming;
    if (isSound && x + kStride < width) coming.load(from + (x + kStride) * kChannels);
    u32 words[kChannels][kRun];
#pragma unroll
    for (int c = 0; c < kChannels; c++) {
      u32 sum = 0;
#pragma unroll
      for (int i = 0; i < kRun; i++) words[c][i] = sum += differences.at(c, i);
      const u32 upToHere = carries[c] + sumInWarp(sum);
      carries[c] = __shfl_sync(kAllLanes, upToHere, kWarpSize - 1);
#pragma unroll
      for (int i = 0; i < kRun; i++) {
        const u32 raised = (words[c][i] + upToHere - sum) << task.up;
        words[c][i] = task.isSigned ? u32(int(raised) >> task.down) : raised >> task.down;
      }
      if (reduce) words[c][1] = words[c][2];
    }
    if constexpr (kChannels == 3) {
      if (task.isYcc)
#pragma unroll
        for (int i = 0; i < kRun; i++) yccToRgb(task.ycc, words[0][i], words[1][i], words[2][i]);
    }
    // A reduced run has two pixels of the output, one, or none.
    const int left = (x >> reduce) - task.start[0], right = min(left + max(kRun >> reduce, 1), task.size[0]);
    if (right > max(left, 0) && (x & lowBits(reduce)) == 0) storeRun(task.target, left, row, right, words);
  }
}

// Copies this thread block's task to shared memory. Returns whether it has work.
template <class Task> DEVICE bool loadTask(const JpegArgs& args, Task& task) {
  const Task* found = findTask<Task>(args);
  if (!found) return false;
  copyTogether<kJpegPixelThreads, u64>(task, *found);
  __syncthreads();
  return true;
}

}  // namespace

// Nothing that it reads leads it anywhere, so it need not ask whether the image has failed.
KERNEL __launch_bounds__(kJpegPixelThreads) jpegPixels(JpegArgs args) {
  __shared__ JpegPicture task;
  if (!loadTask(args, task)) return;
  const u32 strip = (blockIdx.x - task.firstGroup) * kJpegPixelThreads + threadIdx.x;
  if (task.target.count == 3) makeStrip<3>(args, task, strip);
  else makeStrip<1>(args, task, strip);
}

// A warp takes a row. The same holds here.
KERNEL __launch_bounds__(kJpegPixelThreads) jpegRows(JpegArgs args) {
  __shared__ JpegRows task;
  if (!loadTask(args, task)) return;
  const int row = ((blockIdx.x - task.firstGroup) * kJpegPixelThreads + threadIdx.x) / kWarpSize;
  if (row >= task.size[1]) return;
  if (task.target.count == 3) sumRow<3>(args, task, row);
  else sumRow<1>(args, task, row);
}
