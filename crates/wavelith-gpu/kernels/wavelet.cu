// Wavelet synthesis (T.800 annex F), and the last level fused with colour, clamping and packing.
//
// A lane takes four columns and walks down a strip, two rows at a step. It lifts across by shuffles and
// down in registers, so a level reads and writes each sample once and needs no barrier. Lanes load mirrored
// coordinates at the edges, and the lifting knows nothing of them.
//
// Each strip of rows has a slot for every four columns and one more on either side. A warp takes 32
// consecutive slots, of which the outer two only feed their neighbours; it may span several strips, so
// narrow levels still fill their warps.
#include "store.cuh"

namespace {

// Each step gives a sample from itself and its two neighbours. Even steps change even (low-pass) samples.
struct Irreversible {
  using Value = float;
  static constexpr int kStages = 2;
  static DEVICE float of(u32 word) { return __uint_as_float(word); }
  static DEVICE u32 word(float value) { return __float_as_uint(value); }
  static DEVICE float scaled(float value, float gain) { return value * gain; }
  static DEVICE float even(int stage, float x, float a, float b) { return x - (stage ? kBeta : kDelta) * (a + b); }
  static DEVICE float odd(int stage, float x, float a, float b) { return x - (stage ? kAlpha : kGamma) * (a + b); }
  static DEVICE void toRgb(float& first, float& second, float& third) {
    const float y = first, cb = second, cr = third;
    first = y + kIctCrInRed * cr, third = y + kIctCbInBlue * cb;
    second = (y - kIctCbInGreen * cb) - kIctCrInGreen * cr;
  }
  static DEVICE int rounded(float value) { return __float2int_rn(value); }
};

// Unsigned, so that damaged data wraps.
struct Reversible {
  using Value = u32;
  static constexpr int kStages = 1;
  static DEVICE u32 of(u32 word) { return word; }
  static DEVICE u32 word(u32 value) { return value; }
  static DEVICE u32 scaled(u32 value, float) { return value; }
  static DEVICE u32 even(int, u32 x, u32 a, u32 b) { return x - (int(a + b + 2) >> 2); }
  static DEVICE u32 odd(int, u32 x, u32 a, u32 b) { return x + (int(a + b) >> 1); }
  static DEVICE void toRgb(u32& first, u32& second, u32& third) {
    const u32 green = first - (int(second + third) >> 2), blue = second + green;
    first = third + green, second = green, third = blue;
  }
  static DEVICE int rounded(u32 value) { return value; }
};

// The index, in its band, of the sample that symmetric extension puts at `at`. Beyond the reach of the
// filters, any index in the band will do.
DEVICE int bandIndex(const Axis& axis, int at) {
  constexpr int kReach = 4;
  if (at < axis.first || at > axis.last) {
    if (axis.first == axis.last || at < axis.first - kReach || at > axis.last + kReach) return 0;
    while (at < axis.first || at > axis.last) at = at < axis.first ? 2 * axis.first - at : 2 * axis.last - at;
  }
  return (at - axis.first) >> 1;
}

// One component's columns on their way down.
template <class Filter> struct Columns {
  using Value = typename Filter::Value;
  // For each stage, the last even row after its step and the last odd row before its step.
  Value even[Filter::kStages][kRun] = {}, odd[Filter::kStages][kRun] = {};

  static DEVICE void liftAcross(Value (&x)[kRun]) {
#pragma unroll
    for (int stage = 0; stage < Filter::kStages; stage++) {
      x[0] = Filter::even(stage, x[0], __shfl_up_sync(kAllLanes, x[3], 1), x[1]);
      x[2] = Filter::even(stage, x[2], x[1], x[3]);
      x[1] = Filter::odd(stage, x[1], x[0], x[2]);
      x[3] = Filter::odd(stage, x[3], x[2], __shfl_down_sync(kAllLanes, x[0], 1));
    }
  }

  // Takes a pair of rows, and gives the pair that came kStages earlier.
  DEVICE void liftDown(Value (&rows)[2][kRun]) {
#pragma unroll
    for (int stage = 0; stage < Filter::kStages; stage++)
#pragma unroll
      for (int i = 0; i < kRun; i++) {
        const Value nextEven = Filter::even(stage, rows[0][i], odd[stage][i], rows[1][i]), nextOdd = rows[1][i];
        rows[0][i] = even[stage][i], rows[1][i] = Filter::odd(stage, odd[stage][i], even[stage][i], nextEven);
        even[stage][i] = nextEven, odd[stage][i] = nextOdd;
      }
  }
};

// Synthesises this lane's columns of its strip, and calls emit(x, y, rows) for each row, relative to the window.
template <class Filter, int kComponents, class Emit>
DEVICE void synthesise(const Synthesis& task, const Input (*inputs)[4], const u32* scratch, u32 warp, Emit emit) {
  using Value = typename Filter::Value;
  const Axis across = task.axes[0], down = task.axes[1];
  const u32 lane = threadIdx.x % kWarpSize, slot = (warp - task.firstWarp) * kUsefulLanes + lane;
  const int column = slot % task.slotsAcross, x = (across.start & ~1) + kRun * (column - 1);
  const int top = (down.start & ~1) + slot / task.slotsAcross * task.stripRows;
  const bool emits = lane - 1 < kUsefulLanes && column - 1u < task.slotsAcross - 2;
  const int end = min(top + int(task.stripRows), down.end);
  const bool loads = top < end;
  int columns[kRun];
#pragma unroll
  for (int i = 0; i < kRun; i++) columns[i] = bandIndex(across, x + i) * task.columnStep;

  Columns<Filter> state[kComponents];
  constexpr int kDelay = 2 * Filter::kStages;
  // Row y comes out once the rows up to y + kDelay are in, and depends on those from y - kDelay.
#pragma unroll 1
  for (int y = top - 2 * kDelay, steps = task.stripRows / 2 + kDelay; steps > 0; steps--, y += 2) {
    const int from = down.lifts ? y + kDelay : y;
    const int rowIndex[2] = {bandIndex(down, from), bandIndex(down, from + 1)};
    Value rows[kComponents][2][kRun];
#pragma unroll
    for (int c = 0; c < kComponents; c++)
#pragma unroll
      for (int band = 0; band < 4; band++) {
        const Input input = inputs[c][band];
        const u32 start = input.start + rowIndex[band / 2] * input.pitch;
#pragma unroll
        for (int i = band % 2; i < kRun; i += 2)
          rows[c][band / 2][i] = Filter::of(loads && input.pitch ? __ldg(scratch + (start + columns[i])) : 0);
      }
#pragma unroll
    for (int c = 0; c < kComponents; c++) {
      rows[c][0][0] = Filter::scaled(rows[c][0][0], task.gain),
      rows[c][0][2] = Filter::scaled(rows[c][0][2], task.gain);
      if (across.lifts) Columns<Filter>::liftAcross(rows[c][0]), Columns<Filter>::liftAcross(rows[c][1]);
      if (down.lifts) state[c].liftDown(rows[c]);
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      if (!emits || y + half < max(top, down.start) || y + half >= end) continue;
      Value row[kComponents][kRun];
#pragma unroll
      for (int n = 0; n < kComponents * kRun; n++) row[n / kRun][n % kRun] = rows[n / kRun][half][n % kRun];
      emit(x - across.start, y + half - down.start, row);
    }
  }
}

template <class Filter> DEVICE void level(const LevelTask& task, u32* scratch, u32 warp) {
  synthesise<Filter, 1>(task.synthesis, &task.inputs, scratch, warp,
                        [&](int x, int y, typename Filter::Value(&row)[1][kRun]) {
                          const uint4 words = make_uint4(Filter::word(row[0][0]), Filter::word(row[0][1]),
                                                         Filter::word(row[0][2]), Filter::word(row[0][3]));
                          __stwb((uint4*)(scratch + (task.out.start + y * task.out.pitch + x)), words);
                        });
}

template <class Filter, int kComponents> DEVICE void finish(const FinishTask& task, const u32* scratch, u32 warp) {
  const int width = task.synthesis.axes[0].end - task.synthesis.axes[0].start;
  synthesise<Filter, kComponents>(
      task.synthesis, task.inputs, scratch, warp, [&](int x, int y, typename Filter::Value(&row)[kComponents][kRun]) {
        u32 words[kComponents][kRun];
#pragma unroll
        for (int i = 0; i < kRun; i++) {
          if (kComponents == 3 && task.transformsColour)
            Filter::toRgb(row[0][i], row[1 % kComponents][i], row[2 % kComponents][i]);
#pragma unroll
          for (int c = 0; c < kComponents; c++) {
            const Depth& depth = task.depths[c];
            words[c][i] = u32(min(max(Filter::rounded(row[c][i]), ~depth.greatest), depth.greatest)) + depth.shift;
          }
        }
        storeRun(task.target, x, y, width, words);
      });
}

// Copies this warp's task to shared memory, where reading a field is cheap enough not to hold it in a register.
template <class Task> DEVICE const Task* taskOf(const TaskArgs& args, u32 warp) {
  __shared__ Task tasks[kWaveletThreads / kWarpSize];
  const Slice slice = global(args.slices)[blockIdx.y];
  if (warp >= slice.count) return nullptr;
  Task* const task = tasks + threadIdx.x / kWarpSize;
  const u32* const from = (const u32*)((const Task*)global(slice.tasks) + global(slice.owners)[warp]);
  for (u32 i = threadIdx.x % kWarpSize; i < sizeof(Task) / sizeof(u32); i += kWarpSize) ((u32*)task)[i] = from[i];
  __syncwarp();
  return task;
}

DEVICE u32 warpIndex() { return blockIdx.x * (kWaveletThreads / kWarpSize) + threadIdx.x / kWarpSize; }

template <int kComponents> DEVICE void finishWarp(const TaskArgs& args) {
  const FinishTask* task = taskOf<FinishTask>(args, warpIndex());
  if (!task) return;
  if (task->synthesis.reversible) finish<Reversible, kComponents>(*task, global(args.scratch), warpIndex());
  else finish<Irreversible, kComponents>(*task, global(args.scratch), warpIndex());
}

}  // namespace

KERNEL __launch_bounds__(kWaveletThreads) waveletLevel(TaskArgs args) {
  const LevelTask* task = taskOf<LevelTask>(args, warpIndex());
  if (!task) return;
  if (task->synthesis.reversible) level<Reversible>(*task, global(args.scratch), warpIndex());
  else level<Irreversible>(*task, global(args.scratch), warpIndex());
}

KERNEL __launch_bounds__(kWaveletThreads) finishOne(TaskArgs args) { finishWarp<1>(args); }

KERNEL __launch_bounds__(kWaveletThreads, 4) finishThree(TaskArgs args) { finishWarp<3>(args); }
