// From where blocks begin to planes of samples, with a thread for each block. Coefficients never leave the
// multiprocessor: decoding a block again is faster than storing and loading them.
#include "jpeg_huffman.cuh"
#include "jpeg_idct.cuh"

namespace {

constexpr u32 kThreadDifferences = kJpegRun / kJpegSumThreads;

// Loads the differences of a lossless component's first column, from row `first` on.
DEVICE void loadColumn(const JpegArgs& args, const JpegScan& scan, u32 component, u32 first, u32 (&values)[kThreadDifferences]) {
  const u32 intervalRows = (scan.intervalUnits + scan.unitsAcross - 1) / scan.unitsAcross;
#pragma unroll
  for (u32 i = 0; i < kThreadDifferences; i++) {
    const u32 y = min(first + i, scan.components[component].differences - 1);
    const u32 row = y / intervalRows * scan.intervalPitch + y % intervalRows * scan.unitsAcross * scan.unitBlocks;
    values[i] = scratchAt<u16>(args, scan.blocks)[row + component];
  }
}

// Decodes the DC differences of a component's blocks from `first` on, and moves the blocks' starts past them.
DEVICE void decodeDc(const JpegArgs& args, const JpegScan& scan, const JpegComponent& component, u32 first,
                     u32 (&values)[kThreadDifferences]) {
  __shared__ __align__(16) JpegCode code;
  copyTogether<kJpegSumThreads>(code, tablesOf(args, scan).steps[component.pair].codes[0]);
  const u32 each = component.blocks[0] * component.blocks[1];
  u32* const starts = scratchAt(args, scan.blocks) + component.firstInUnit;
  u32 unit = first / each, inUnit = first % each;
  u32 places[kThreadDifferences], bits[kThreadDifferences], windows[kThreadDifferences];
#pragma unroll
  for (u32 i = 0; i < kThreadDifferences; i++) {
    places[i] = unit * scan.unitBlocks + inUnit;
    if (++inUnit == each) unit++, inUnit = 0;
    // A block that is not read has no start. Whatever it adds to the sums is taken off again with its interval.
    bits[i] = first + i < component.differences ? min(starts[places[i]], 8 * scan.codedBytes) : 0;
    windows[i] = windowAt(scratchAt(args, scan.stream), bits[i]);
  }
  __syncthreads();
#pragma unroll
  for (u32 i = 0; i < kThreadDifferences; i++) {
    const u32 symbol = search(code, windows[i]);
    values[i] = valueOf(symbol, windows[i]);
    if (first + i < component.differences) starts[places[i]] = bits[i] + bitsOf(symbol);
  }
}

// A block's coefficients in the order of coding. The ninth vector takes the end of block, and avoids bank conflicts.
union Slot {
  uint4 vectors[9];
  u16 coefficients[72];
};

DEVICE void decodeAc(Slot& slot, const JpegSymbolTable& table, const u32* stream, u32 bit) {
  for (u32 zigzag = 0; zigzag < 63;) {
    const u32 window = windowAt(stream, bit), symbol = lookUp(table, window);
    zigzag = min(zigzag + advanceOf(symbol), kEndOfBlock);
    slot.coefficients[zigzag] = valueOf(symbol, window);
    bit += bitsOf(symbol);
  }
}

// Every loop over `block` unrolls, so it stays in registers.
DEVICE void dequantise(const Slot& slot, const u32* steps, u32 (&block)[64]) {
  constexpr u8 kNatural[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
                               41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
                               30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const uint4 vector = slot.vectors[i];
    const u32 pairs[4] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int k = 0; k < 8; k++) block[kNatural[8 * i + k]] = short(pairs[k / 2] >> k % 2 * 16) * steps[8 * i + k];
  }
}

}  // namespace

// Sums a run of one component's differences, and adds their total to the base of each later run.
KERNEL __launch_bounds__(kJpegSumThreads) jpegSums(JpegArgs args) {
  const JpegScan* found = findTask<JpegScan>(args);
  if (!found || hasFailed(args, *found)) return;
  const JpegScan& scan = *found;
  const u32 group = blockIdx.x - scan.firstRunGroup, index = group % scan.componentCount, run = group / scan.componentCount;
  const JpegComponent& component = scan.components[index];
  if (run * kJpegRun >= component.differences) return;
  const u32 first = run * kJpegRun + threadIdx.x * kThreadDifferences;
  u32 values[kThreadDifferences];
  if (scan.isLossless) loadColumn(args, scan, index, first, values);
  else decodeDc(args, scan, component, first, values);
#pragma unroll
  for (u32 i = 1; i < kThreadDifferences; i++) values[i] += values[i - 1];
  const Sums sums = sumInGroup<kJpegSumThreads>(values[kThreadDifferences - 1]);
  static_assert(kThreadDifferences == 4, "");
  auto pair = [&](u32 i) { return __byte_perm(sums.before + values[i], sums.before + values[i + 1], 0x5410); };
  if (first < component.differences) scratchAt<uint2>(args, component.sums.inRuns)[first / 4] = make_uint2(pair(0), pair(2));
  for (u32 later = run + 1 + threadIdx.x; later * kJpegRun < component.differences; later += kJpegSumThreads)
    atomicAdd(scratchAt(args, component.sums.bases) + later, sums.total);
}

// A thread block takes consecutive blocks of one plane.
KERNEL __launch_bounds__(kJpegBlockThreads, 5) jpegPlanes(JpegArgs args) {
  __shared__ __align__(16) JpegSymbolTable table;
  __shared__ __align__(16) u32 steps[64];
  __shared__ Slot slots[kJpegBlockThreads];
  const JpegScan* found = findTask<JpegScan>(args);
  if (!found || hasFailed(args, *found)) return;
  const JpegScan& scan = *found;
  u32 index = 0;
#pragma unroll
  for (u32 later = 1; later < kJpegComponents; later++) index += blockIdx.x >= scan.components[later].firstGroup;
  const JpegComponent& component = scan.components[index];
  const u32 me = threadIdx.x, size = component.blockSize, across = component.planeBlocks[0];
  if (size > 1) copyTogether<kJpegBlockThreads>(table, tablesOf(args, scan).symbols[component.pair]);
  if (me < 64) steps[me] = global(scan.steps)[64 * index + me];

  // Spare threads repeat the last block up to the barrier.
  const u32 own = (blockIdx.x - component.firstGroup) * kJpegBlockThreads + me;
  const u32 inPlane = min(own, across * component.planeBlocks[1] - 1);
  const u32 planeX = inPlane % across, planeY = inPlane / across;
  const u32 x = component.planeStart[0] + planeX, y = component.planeStart[1] + planeY;
  const u32 wide = component.blocks[0], high = component.blocks[1];
  const u32 unitX = divideBySmall(x, wide), unitY = divideBySmall(y, high);
  const u32 unit = unitY * scan.unitsAcross + unitX, inUnit = (y - unitY * high) * wide + x - unitX * wide;
  const u32 interval = scan.intervals > 1 ? unit / scan.intervalUnits : 0, restart = interval * scan.intervalUnits;
  const bool isSound = !scan.isLenient || (unit - restart + 1) * scan.unitBlocks <= soundBlocks(args, scan.intervalList, interval);
  const u32 bit = scratchAt(args, scan.blocks)[unit * scan.unitBlocks + component.firstInUnit + inUnit];
  const short dc = isSound ? sumOfDifferences(args, component.sums, restart * wide * high, unit * wide * high + inUnit) : 0;
  Slot& slot = slots[me];
#pragma unroll
  for (int i = 0; i < 8; i++) slot.vectors[i] = make_uint4(0, 0, 0, 0);
  __syncthreads();
  if (own != inPlane) return;

  u8* const to = scratchAt<u8>(args, component.plane) + (planeY * component.pitch + planeX) * size;
  if (size == 1) return void(*to = reconstructMean(dc * steps[0]));
  if (isSound) decodeAc(slot, table, scratchAt(args, scan.stream), bit);
  u32 block[64];
  dequantise(slot, steps, block);
  block[0] = dc * steps[0];
  if (size == 8) reconstruct<8>(block, to, component.pitch);
  else if (size == 4) reconstruct<4>(block, to, component.pitch);
  else reconstruct<2>(block, to, component.pitch);
}
