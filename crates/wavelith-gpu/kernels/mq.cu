// Part 1 code-blocks. The decoding kernels write one word for each cell and bit plane. They would have to
// touch a coefficient once per plane, at scattered addresses; mqAssemble writes each once, in whole rows.
#include "mq_pass.cuh"

namespace {

constexpr int kRoundsGroupsPerSm = 4;
// With bypass, the passes before the first raw one.
constexpr int kPassesBeforeRaw = 10;

template <bool solo> struct BlockDecoder {
  const BlockArgs& args;
  const Job& job;
  Lane<solo> lane;
  const int passes;
  const u32 style = job.style;  // the lanes of a warp agree on kBypass
  bool damaged = false;

  DEVICE void resetContexts() {
    for (u32 i = 0; i <= kRunContext; i++)
      lane.context(i) = i == 0 ? kQuietWord : i == kRunContext ? kRunWord : kFreshWord;
    lane.alone = lane.beside = lane.again = kFreshWord;
  }

  // Starts the segment whose length stands at `mq.end`. Past the block's data, segments are empty.
  DEVICE void startNextSegment(bool raw) {
    const u32 header = lane.mq.end, end = u64(job.data) % 4 + job.len;
    if (header + kSegmentHeader > end) return lane.mq.start(header, 0, raw);
    lane.mq.start(header + kSegmentHeader, segmentLength((const u8*)lane.mq.words + header), raw);
  }

  DEVICE bool readsSegmentationSymbol() {
    u32 symbol = 0;
#pragma unroll 1
    for (int i = 0; i < 4; i++) {
      while (lane.mq.spare < 0) lane.mq.refill();
      symbol = 2 * symbol + lane.mq.decide(kUniformWord).bit;
    }
    return symbol == kSegmentationSymbol;
  }

  // Refinement stores a plane's words and cleanup adds to them, except where a plane has no refinement.
  template <PassKind kind> DEVICE void pass(int index) {
    const bool live = index < passes,
               startsPlane = kind == kCleanup ? index == 0 : kind == kRefinement || index + 1 == passes;
    const bool bypassing = (style & kBypass) && index >= kPassesBeforeRaw, raw = bypassing && kind != kCleanup;
    if ((style & (kBypass | kReset | kTerminateAll)) && live) {
      const bool startsSegment =
          (style & kTerminateAll) || (bypassing ? kind != kRefinement : (style & kBypass) && index == 0);
      if (startsSegment) startNextSegment(raw);
      if (style & kReset) resetContexts();
    }
    if (raw) Pass<kind, solo, kind != kCleanup>{args.factors, lane, startsPlane}.run(live);
    else Pass<kind, solo>{args.factors, lane, startsPlane}.run(live);
    // Rate control may cut a block's last symbol short, so that one counts only if no pass is missing.
    const auto isWhole = [&] { return index + 3 < passes || passes == 3 * job.planes - 2; };
    if (kind == kCleanup && (style & kSegmentation) && live && !readsSegmentationSymbol() && isWhole()) {
      reportDamage(args, job, kBadSegmentationSymbol);
      damaged = true;
    }
  }

  DEVICE void decode(u32* contexts) {
    lane.stride = opaque(lane.stride), lane.across = opaque(lane.across), lane.cells = opaque(lane.cells);
    lane.samples = opaque(lane.samples), lane.history = opaque(lane.history), lane.planes = opaque(lane.planes);
    lane.width = opaque(int(job.width)), lane.height = job.height, lane.contexts = contexts;
    lane.tableStart = opaque(int(job.contextTable * kPatterns)), lane.seesBelow = opaque(int(!(style & kCausal)));
    const u32 lead = u64(job.data) % 4;
    lane.mq.words = opaque((const u32*)(job.data - lead));
    lane.mq.start(lead, style & (kBypass | kTerminateAll) ? 0 : job.len, false);
    resetContexts();
    if (passes) {
      for (int i = -lane.across; i < lane.cells + lane.across + 2; i++) lane.samples[i * lane.stride] = {};
      for (int i = 0; i <= lane.cells; i++) lane.history[i * lane.stride] = {};
    }
    for (int index = 0; anyLane<solo>(index < passes); index += 3) {
      pass<kCleanup>(index);
      lane.planes += lane.planeStride;
      pass<kSignificance>(index + 1);
      pass<kRefinement>(index + 2);
    }
    // With nothing significant, the block assembles to zeros.
    if (damaged)
      for (int i = 0; i < lane.cells; i++) lane.samples[i * lane.stride] = {};
  }
};

template <bool solo> DEVICE void decodeWarp(const BlockArgs& args, u32 index, u32 lane, u32* contexts) {
  const Warp warp = global(args.warps)[index];
  const u32 slot = min(lane, warp.count - 1u);  // spare lanes stay for the votes, with no passes
  const Job& job = *global(global(args.order)[warp.first + slot]);
  BlockDecoder<solo>{args, job, Lane<solo>(BlockState(args, warp, slot, job)), lane == slot ? job.passes : 0}.decode(
      contexts);
}

// The magnitudes of half a cell, with one fraction bit. `half` is 16 for the left half and 0 for the right.
DEVICE void gatherPlanes(const Job& job, const u32* words, int planeStride, int half, u32 (&value)[4][4]) {
  const int planes = (job.passes + 4) / 3;
  u32 bits = 0;
  // Eight planes at a time: a row gathers its four samples in the four bytes of one word.
  for (int first = 0; first < planes; first += 8) {
    const int count = min(8, planes - first);
    u32 loaded[8], rows[4] = {};
#pragma unroll
    for (int i = 0; i < 8; i++) loaded[i] = i < count ? words[(first + i) * planeStride] : 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
      if (i < count) {
        bits = loaded[i] >> half & 0xffff;
        u32 columns = (bits | bits << 8) & 0x00ff00ff;
        columns |= columns << 4;  // now each byte's low four bits are one column
#pragma unroll
        for (int y = 0; y < 4; y++) rows[y] = rows[y] * 2 + (columns >> (3 - y) & 0x01010101);
      }
#pragma unroll
    for (int n = 0; n < 16; n++)
      value[n / 4][n % 4] = value[n / 4][n % 4] << count | (rows[n / 4] >> (24 - 8 * (n % 4)) & 0xff);
  }
  // If the block ends on a significance pass, older samples lack the last plane: their half step doubles.
  const u32 unrefined = job.passes % 3 == 2 ? ~bits : 0;
#pragma unroll
  for (int n = 0; n < 16; n++) {
    u32& magnitude = value[n / 4][n % 4];
    const u32 halfStep = magnitude ? 1 + (unrefined >> (15 - 4 * (n % 4) - n / 4) & 1) : 0;
    magnitude = (2 * magnitude + halfStep) << (job.planes - planes);
  }
}

DEVICE void assembleHalfCell(const BlockArgs& args, const Job& job, const BlockState& state, int index) {
  const int cell = index / 2, half = index % 2 ? 0 : 16;
  const int top = cell / state.across * 4, left = cell % state.across * 8 + index % 2 * 4;
  if (left >= job.width) return;
  u32 value[4][4] = {};
  const uint2 sample = job.passes ? state.samples[cell * state.stride] : uint2{};
  if (sample.x >> half & 0xffff) {
    gatherPlanes(job, state.planes + cell * state.stride, state.planeStride, half, value);
    const Dequantiser dequantise(job);
#pragma unroll
    for (int n = 0; n < 16; n++)
      value[n / 4][n % 4] = dequantise(value[n / 4][n % 4], sample.y >> half >> (15 - 4 * (n % 4) - n / 4) & 1);
  }
  u32* out = global(args.scratch) + job.out + u64(top) * job.pitch + left;
  const bool whole = job.out % 4 == 0 && left + 4 <= job.width;
#pragma unroll
  for (int y = 0; y < 4; y++, out += job.pitch) {
    if (top + y >= job.height) return;
    // __stwb keeps a row one 16-byte store; the compiler splits a plain one.
    if (whole) __stwb((uint4*)out, make_uint4(value[y][0], value[y][1], value[y][2], value[y][3]));
    else
#pragma unroll
      for (int x = 0; x < 4; x++)
        if (left + x < job.width) out[x] = value[y][x];
  }
}

}  // namespace

KERNEL __launch_bounds__(kBlockThreads, kRoundsGroupsPerSm) mqRounds(BlockArgs args) {
  __shared__ u32 contexts[kBlockThreads / kWarpSize][(kRunContext + 1) * kWarpSize];
  loadShared(tables, (const MqTables*)args.lookup);
  const u32 warp = (blockIdx.x * kBlockThreads + threadIdx.x) / kWarpSize, lane = threadIdx.x % kWarpSize;
  if (warp < args.count) decodeWarp<false>(args, warp, lane, contexts[threadIdx.x / kWarpSize] + lane);
}

// One thread in each thread block. Nothing depends on threadIdx, so the compiler knows that no branch diverges.
KERNEL __launch_bounds__(1) mqSolo(BlockArgs args) {
  __shared__ u32 contexts[kRunContext + 1];
  loadShared(tables, (const MqTables*)args.lookup);
  decodeWarp<true>(args, blockIdx.x, 0, contexts);
}

// A thread block takes one warp's jobs. Sixteen threads share a job, and their neighbours take the same cells
// of the next, whose interleaved words lie in the same sectors.
KERNEL __launch_bounds__(kAssembleThreads) mqAssemble(BlockArgs args) {
  constexpr u32 kTeam = 16, kTeams = kAssembleThreads / kTeam;
  const Warp warp = global(args.warps)[blockIdx.x];
  // With fewer jobs than teams, several teams share each job.
  const u32 together = min(u32(warp.count), kTeams), turns = kTeams / together;
  const u32 team = threadIdx.x / kTeam, turn = team / together;
  if (turn >= turns) return;
  for (u32 slot = team % together; slot < warp.count; slot += together) {
    const Job job = *global(global(args.order)[warp.first + slot]);
    const BlockState state(args, warp, slot, job);
#pragma unroll 1
    for (int index = turn * kTeam + threadIdx.x % kTeam; index < 2 * state.cells; index += turns * kTeam)
      assembleHalfCell(args, job, state, index);
  }
}
