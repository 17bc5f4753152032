// JPEG XR from staged macroblocks to pixels, with no scratch memory of its own.
//
// A thread block makes one patch of a task, for up to four coded channels. It keeps the patch and the
// margin that the filters need in shared memory, through all the steps: lowpass transform, its
// overlap filter, dequantisation and core transform, their overlap filter, upsampling and colour.
// Places are counted from the corner of the task's macroblocks, whose borders pass for edges of the
// picture; where they are not, the host has left enough margin that no wanted pixel changes.
#include "jxr_colour.cuh"

namespace {

constexpr int kSpan = kJxrPatch + 2 * kJxrReach;
// Values on a side of the two windows. Pixels have a margin of one block.
constexpr int kLowpassSide = 4 * kSpan, kPixelSide = 16 * kJxrPatch + 8;

struct Shared {
  JxrTask task;
  // The macroblocks around the patch; null outside the task.
  const JxrUnit* macroblocks[kSpan][kSpan];
  Value lowpass[kJxrChannels][kLowpassSide * (kLowpassSide + 1)];
  Value pixels[kJxrChannels][kPixelSide * (kPixelSide + 1)];
};

// One channel around the patch, at one of the two levels.
struct Window {
  Value* values;
  int stride;
  // The place of the first value, and the base-2 logarithm of the values along a macroblock.
  int origin[2], density[2];

  DEVICE Value& at(int x, int y) const { return values[(y - origin[1]) * stride + x - origin[0]]; }
};

struct Patch {
  Shared& shared;
  const JxrTask& task;
  // Its first macroblock.
  int first[2];

  DEVICE int halvings(int channel, int axis) const {
    const int coded = task.firstChannel + channel;
    return coded == 1 || coded == 2 ? task.subsampling[axis] : 0;
  }

  DEVICE Window window(int channel, bool pixels) const {
    Window window;
    window.values = pixels ? shared.pixels[channel] : shared.lowpass[channel];
    window.stride = (pixels ? kPixelSide : kLowpassSide) + 1;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
      window.density[axis] = (pixels ? 4 : 2) - halvings(channel, axis);
      const int side = 1 << window.density[axis];
      window.origin[axis] = first[axis] * side - (pixels ? 4 : kJxrReach * side);
    }
    return window;
  }

  DEVICE const JxrUnit* macroblock(int x, int y) const {
    return shared.macroblocks[y - first[1] + kJxrReach][x - first[0] + kJxrReach];
  }

  DEVICE int length(const Window& window, int axis) const { return task.macroblocks[axis] << window.density[axis]; }

  // Whether overlap stops before this column or row of a window.
  DEVICE bool isEdge(const Window& window, int axis, int place) const {
    if (place <= 0 || place >= length(window, axis)) return true;
    if (place & lowBits(window.density[axis])) return false;
    const int index = place >> window.density[axis];
    return global(axis == 0 ? macroblock(index, first[1]) : macroblock(first[0], index))->edges >> axis & 1;
  }
};

// Shares out the places of a square of `side`, in every channel, among the threads, and waits for all.
template <class Work> DEVICE void eachPlace(const Patch& patch, int side, Work work) {
  for (int index = threadIdx.x; index < int(patch.task.channels) * side * side; index += kJxrThreads)
    work(index / (side * side), index % side, index / side % side);
  __syncthreads();
}

DEVICE void transformLowpass(const Patch& patch, int channel, int x, int y) {
  const JxrUnit* units = patch.macroblock(x, y);
  if (!units) return;
  const Window window = patch.window(channel, false);
  const int coded = patch.task.firstChannel + channel;
  Block coefficients, block;
#pragma unroll
  for (int i = 0; i < 16; i++) block[i] = coefficients[i] = global(units)[coded].lowpass[i];
  if (window.density[0] == 2) coreTransform(coefficients, block);
  else subsampledTransform(coefficients, block, window.density[1] == 2);
#pragma unroll
  for (int i = 0; i < 16; i++)
    if (i % 4 >> window.density[0] == 0 && i / 4 >> window.density[1] == 0)
      window.at((x << window.density[0]) + i % 4, (y << window.density[1]) + i / 4) =
          block[i] << (patch.task.doubled >> coded & 1);
}

template <class T> DEVICE void dequantise(const JxrUnit& unit, const T* from, Block& coefficients) {
  const u32 rows = unit.rows;
  const Value step = unit.step;
#pragma unroll
  for (int i = 1; i < 16; i++)
    coefficients[i] = rows >> i & 1 ? step * int(from[16 * __popc(rows & lowBits(i))]) : Value(0);
}

// The block in column x and row y of the channel's blocks.
DEVICE void transformBlock(const Patch& patch, int channel, int x, int y) {
  const Window lowpass = patch.window(channel, false), pixels = patch.window(channel, true);
  const JxrUnit* units = global(patch.macroblock(x >> lowpass.density[0], y >> lowpass.density[1]));
  const JxrUnit& unit = units[patch.task.firstChannel + channel];
  const int lane = 4 * (y & lowBits(lowpass.density[1])) + (x & lowBits(lowpass.density[0]));
  const int* rows = (const int*)units + unit.start;
  Block coefficients, block;
  coefficients[0] = lowpass.at(x, y);
  if (unit.width == 4) dequantise(unit, rows + lane, coefficients);
  else if (unit.width == 2) dequantise(unit, (const short*)rows + lane, coefficients);
  else dequantise(unit, (const signed char*)rows + lane, coefficients);
  coreTransform(coefficients, block);
#pragma unroll
  for (int i = 0; i < 16; i++) pixels.at(4 * x + i % 4, 4 * y + i / 4) = block[i];
}

// A cell belongs to the macroblock during which jxrlib filters it.
DEVICE int leakLimit(const Patch& patch, const Window& window, int channel, int x, int y) {
  const int lead = window.density[0] == 4 ? 8 : 4;
  auto owner = [&](int axis, int place) {
    return min((place + lead) >> window.density[axis], int(patch.task.macroblocks[axis]) - 1);
  };
  return global(patch.macroblock(owner(0, x), owner(1, y)))[patch.task.firstChannel + channel].leakLimit;
}

// Filters the 4x4 values around a corner of blocks. At an edge they fall apart into lines along it.
DEVICE void filterCell(const Patch& patch, int channel, bool pixels, int x, int y) {
  const Window w = patch.window(channel, pixels);
  const bool legacy = patch.task.legacy, side = patch.isEdge(w, 0, x), level = patch.isEdge(w, 1, y);
  if (!side && !level) {
    Block cell;
#pragma unroll
    for (int i = 0; i < 16; i++) cell[i] = w.at(x - 2 + i % 4, y - 2 + i / 4);
    overlap4x4(cell, legacy);
    if (legacy && pixels) compensate(cell, leakLimit(patch, w, channel, x, y));
#pragma unroll
    for (int i = 0; i < 16; i++) w.at(x - 2 + i % 4, y - 2 + i / 4) = cell[i];
    return;
  }
  if (side && level && legacy) return;
#pragma unroll 1
  for (int line = 0; line < 4; line++) {
    // The line's first value, and the steps to its second and its third.
    const int left = x - 2 +
                     (!level ? line
                      : side ? line % 2 * 2
                             : 0),
              top = y - 2 +
                    (!side   ? line
                     : level ? line / 2 * 2
                             : 0);
    const int second = level ? 1 : w.stride, third = side && level ? w.stride : 2 * second;
    if (u32(left) >= u32(patch.length(w, 0)) || u32(top) >= u32(patch.length(w, 1))) continue;
    Value* const v = &w.at(left, top);
    overlap4(v[0], v[second], v[third], v[second + third], legacy);
  }
}

// The same for the 2x2 cells in the lowpass plane of subsampled chroma.
DEVICE void filterSmallCell(const Patch& patch, int channel, int x, int y) {
  const Window w = patch.window(channel, false);
  const bool legacy = patch.task.legacy, side = patch.isEdge(w, 0, x), level = patch.isEdge(w, 1, y);
  if (!side && !level) return overlap2x2(w.at(x - 1, y - 1), w.at(x, y - 1), w.at(x - 1, y), w.at(x, y), legacy);
  if (side && level) return;
  for (int line = -1; line < 1; line++) {
    if (side && u32(x + line) < u32(patch.length(w, 0))) overlap2(w.at(x + line, y - 1), w.at(x + line, y), legacy);
    if (side || u32(y + line) >= u32(patch.length(w, 1))) continue;
    Value* const v = &w.at(x, y + line);
    const Value left = v[-1], right = v[0];
    overlap2(v[-1], v[0], legacy);
    // A value in a corner of the picture moves with its neighbour. The window's last one is not needed.
    if (!legacy && patch.isEdge(w, 0, x - 2)) v[-2] += v[-1] - left;
    if (!legacy && x + 2 - w.origin[0] < 2 * kSpan && patch.isEdge(w, 0, x + 2)) v[1] += v[0] - right;
  }
}

DEVICE void reconstruct(const Patch& patch) {
  const JxrTask& task = patch.task;
  const int reach = task.reach;
  eachPlace(patch, kJxrPatch + 2 * reach, [&](int channel, int x, int y) {
    transformLowpass(patch, channel, patch.first[0] - reach + x, patch.first[1] - reach + y);
  });
  // The cells on the lines of macroblocks from one before the patch to one after it.
  if (task.overlap == 2) eachPlace(patch, 2 * (kJxrPatch + 2) + 1, [&](int channel, int column, int row) {
    const Window w = patch.window(channel, false);
    const int size = 1 << w.density[0];
    const int x = (patch.first[0] - 1 + column) * size, y = (patch.first[1] - 1) * (1 << w.density[1]) + row * size;
    auto wanted = [&](int axis, int place) {
      return place >= 0 && place <= min(patch.length(w, axis), (patch.first[axis] + kJxrPatch + 1) << w.density[axis]);
    };
    if (!wanted(0, x) || !wanted(1, y)) return;
    if (size == 4) filterCell(patch, channel, false, x, y);
    else filterSmallCell(patch, channel, x, y);
  });
  if (task.lowpassOnly) return;

  // Runs `work` on the patch's blocks, or their first corners, with `before` more before them and `after` after.
  auto eachBlock = [&](int before, int after, bool corners, auto work) {
    eachPlace(patch, 4 * kJxrPatch + before + after, [&](int channel, int column, int row) {
      const Window w = patch.window(channel, false);
      const int x = (patch.first[0] << w.density[0]) - before + column,
                y = (patch.first[1] << w.density[1]) - before + row;
      auto wanted = [&](int axis, int place) {
        return place >= 0 && place < min(patch.length(w, axis) + corners,
                                         ((patch.first[axis] + kJxrPatch) << w.density[axis]) + after);
      };
      if (wanted(0, x) && wanted(1, y)) work(channel, x, y);
    });
  };
  const int margin = task.overlap > 0 || task.subsampling[0] > 0;
  eachBlock(margin, margin, false, [&](int channel, int x, int y) { transformBlock(patch, channel, x, y); });
  if (task.overlap > 0)
    eachBlock(0, 1, true, [&](int channel, int x, int y) { filterCell(patch, channel, true, 4 * x, 4 * y); });
}

// A channel at a place of the full-size channels. Subsampled chroma is interpolated down, then across.
DEVICE Value upsampled(const Patch& patch, int channel, int x, int y) {
  const Window w = patch.window(channel, !patch.task.lowpassOnly);
  if (!patch.halvings(channel, 0)) return w.at(x, y);
  auto interpolate = [&](int axis, int place, auto value) {
    if (!patch.halvings(channel, axis)) return value(place);
    const int centring = patch.task.centring[axis],
              other = clamp(place / 2 + place % 2 * 2 - 1, 0, patch.length(w, axis) - 1);
    const Value near = value(place / 2);
    return near + (((value(other) - near) * (place % 2 ? 4 - centring : centring) + 4) >> 3);
  };
  return interpolate(0, x, [&](int column) { return interpolate(1, y, [&](int row) { return w.at(column, row); }); });
}

DEVICE Value reduced(const Patch& patch, int channel, int x, int y) {
  const u32 shrink = patch.task.shrink, down = 16 + 2 * shrink;
  i64 sum = 0;
#pragma unroll 1
  for (int i = 0; i < 1 << 2 * shrink; i++)
    sum += upsampled(patch, channel, (x << shrink) + (i & lowBits(shrink)), (y << shrink) + (i >> shrink)).bits;
  return int((sum * patch.task.gain + (1 << (down - 1))) >> down);
}

DEVICE void makePixel(const Patch& patch, int x, int y, u32 (&words)[kJxrOutputs]) {
  const JxrTask& task = patch.task;
  const bool plain = !task.shrink && !task.lowpassOnly && !task.subsampling[0];
  Value values[kJxrChannels];
#pragma unroll
  for (u32 c = 0; c < kJxrChannels; c++)
    values[c] = c >= task.channels ? Value(0) : plain ? patch.window(c, true).at(x, y) : reduced(patch, c, x, y);
  undoMix(task.mix, values);
#pragma unroll
  for (u32 c = 0; c < kJxrOutputs; c++) words[c] = c < task.outputs ? formatSample(task.formats[c], values) : 0;
  if (task.finish == kJxrFinishRgbe) shareExponent(words[0], words[1], words[2], words[3]);
  if (task.finish == kJxrFinishYcc) yccToRgb(task.ycc, words[0], words[1], words[2]);
}

DEVICE void writePixels(const Patch& patch) {
  const JxrTask& task = patch.task;
  const int side = 16 >> (task.shrink + 2 * task.lowpassOnly);
  // The patch's part of the crop after the flips, along the stored axes.
  int start[2], end[2];
#pragma unroll
  for (int axis = 0; axis < 2; axis++) {
    const int from = patch.first[axis] * side - task.cropStart[axis], len = task.cropLength[axis];
    const int low = max(from, 0), high = min(from + kJxrPatch * side, len);
    start[axis] = task.flip[axis] ? len - high : low, end[axis] = task.flip[axis] ? len - low : high;
  }
  const bool turn = task.transpose;
  const int left = turn ? start[1] : start[0], right = turn ? end[1] : end[0];
  const int top = turn ? start[0] : start[1], bottom = turn ? end[0] : end[1];
  auto stored = [&](int axis, int place) {
    return task.cropStart[axis] + (task.flip[axis] ? task.cropLength[axis] - 1 - place : place);
  };

  constexpr int kRunsAcross = 16 * kJxrPatch / kRun;
  const int x = left + threadIdx.x % kRunsAcross * kRun;
  for (int y = top + threadIdx.x / kRunsAcross; y < bottom && x < right; y += kJxrThreads / kRunsAcross) {
    u32 three[3][kRun], ones[2][1][kRun];
    const bool hasThree = task.outputs >= 3;
#pragma unroll
    for (int i = 0; i < kRun; i++) {
      const int column = min(x + i, right - 1);
      u32 words[kJxrOutputs];
      makePixel(patch, stored(0, turn ? y : column), stored(1, turn ? column : y), words);
      three[0][i] = words[0], three[1][i] = words[1], three[2][i] = words[2];
      ones[0][0][i] = hasThree ? words[3] : words[0], ones[1][0][i] = hasThree ? words[4] : words[1];
    }
    if (hasThree) storeRun(task.targets[0], x, y, right, three);
#pragma unroll
    for (u32 n = 0; n < 2; n++)
      if (n < task.outputs - 3 * hasThree) storeRun(task.targets[hasThree + n], x, y, right, ones[n]);
  }
}

}  // namespace

KERNEL __launch_bounds__(kJxrThreads) jxrPixels(JxrArgs args) {
  __shared__ Shared shared;
  // The last task that starts at or before this thread block.
  const JxrTask* task = global(args.tasks);
  for (u32 count = args.taskCount; count > 1; count -= count / 2)
    if (task[count / 2].firstGroup <= blockIdx.x) task += count / 2;
  for (u32 i = threadIdx.x; i < sizeof(JxrTask) / sizeof(u64); i += kJxrThreads)
    ((u64*)&shared.task)[i] = ((const u64*)task)[i];

  const u32 index = blockIdx.x - task->firstGroup, across = (task->macroblocks[0] + kJxrPatch - 1) / kJxrPatch;
  const u32 row = args.turn * task->turnRows + index / across * kJxrPatch;
  if (row >= task->macroblocks[1]) return;
  const Patch patch{shared, shared.task, {int(index % across * kJxrPatch), int(row)}};
  if (threadIdx.x < kSpan * kSpan) {
    const u32 x = patch.first[0] - kJxrReach + threadIdx.x % kSpan;
    const u32 y = patch.first[1] - kJxrReach + threadIdx.x / kSpan;
    const bool inside = x < task->macroblocks[0] && y < task->macroblocks[1];
    shared.macroblocks[threadIdx.x / kSpan][threadIdx.x % kSpan] =
        inside ? global(task->index)[u64(y) * task->macroblocks[0] + x] : nullptr;
  }
  __syncthreads();
  reconstruct(patch);
  writePixels(patch);
}
