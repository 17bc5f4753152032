// The highpass and flexbits bands of a JPEG XR macroblock: MB_CBPHP, MB_HP, MB_FLEXBITS and their prediction.
#pragma once
#include "jxr_lowpass.cuh"

// The balances have no say until they have changed, which is when `isFirst`.
DEVICE void predictPattern(Reader& r, u32 channel, u32 pattern, bool startsRow, bool isFirst) {
  const u32 halvings = r.halvings(channel), all = lowBits(16 >> halvings);
  int &sparse = r.sparse[channel > 0], &dense = r.dense[channel > 0];
  if (!isFirst && (sparse < 0 || dense < 0)) {
    if (sparse >= 0 || sparse >= dense) pattern ^= all;
  } else {
    // Each block is predicted from the one to its left or above it.
    const u32 topRight = halvings ? 1 : 5, bottomLeft = 10 - 4 * halvings;
    pattern ^= (startsRow ? r.rowStart[channel] >> bottomLeft : r.patterns[channel] >> topRight) & 1;
    auto spread = [&](u32 from, u32 shift) { pattern ^= (pattern & from) << shift; };
    spread(0x1, 1);
    if (halvings) spread(0x3, 2), spread(0xc, 2), spread(0x30, 2);
    else spread(0x2, 3), spread(0x10, 1), spread(0x33, 2), spread(0xcc, 6), spread(0x3300, 2);
    pattern &= all;
  }
  const int coded = __popc(pattern) << halvings;
  sparse = clamp(sparse + coded - 3, -16, 15);
  dense = clamp(dense + 16 - coded - 3, -16, 15);
  r.patterns[channel] = pattern;
  if (startsRow) r.rowStart[channel] = pattern;
}

// Reads which blocks of the macroblock at (x, y) of the tile have run-level codes.
DEVICE void readPatterns(Reader& r, Bits& bits, u32 x, u32 y) {
  const u32 halvings = r.tile.halvings, channels = r.tile.channels;
  u32 differences[kJxrTileChannels] = {};
  u32 quadrants = r.lookUp(bits, r.tables.flags[readSymbol(r, bits, kJxrCountFamily, kQuadrantCode)]);
  for (; quadrants; quadrants &= quadrants - 1) {
    const u32 quadrant = __ffs(quadrants) - 1;
    const u32 symbol = readSymbol(r, bits, channels > 1 ? kJxrYuvCountFamily : kJxrCountFamily, kPatternCode);
    const u32 flags = r.lookUp(bits, r.tables.quadrant[symbol]);
    differences[0] |= (flags & 15) << 4 * quadrant;
    const u32 shift = halvings == 0 ? 4 * quadrant : halvings == 1 ? quadrant + (quadrant & 2) : quadrant;
#pragma unroll
    for (u32 channel = 1; channel < kJxrTileChannels; channel++)
      if (flags >> (3 + channel) & 1)
        differences[channel] |= (halvings == 2 ? 1 : r.lookUp(bits, r.tables.chromaFlags[halvings])) << shift;
  }
#pragma unroll
  for (u32 channel = 0; channel < kJxrTileChannels; channel++)
    if (channel < channels) predictPattern(r, channel, differences[channel], x == 0, !x && !y && channel < 2);
}

// Reads the blocks of one channel into the workspace. Returns whether any coefficient may not be zero.
DEVICE bool readChannel(Reader& r, Bits& bits, u32 channel, u32& scan) {
  const u32 chroma = channel > 0, halvings = r.halvings(channel), shift = plainBitsOf(r, kJxrHighpass, chroma);
  const u32 len = r.bands > kJxrFlexbits ? shift - min(shift, u32(r.tile.trim)) : 0;
  const u32 pattern = channel == 0 ? r.patterns[0] : channel == 1 ? r.patterns[1] : r.patterns[2];
  if (!pattern && !len) return false;

  const BlockCodes codes(r, kJxrHighpass, chroma);
  const u64 columns = __ldg(&r.tables.orders[halvings].columns);
  const u32 refined = __ldg(&r.tables.orders[0].refined[r.lane % 16]) * kRowStride;
  const bool separate = r.tile.separate;
  u32 count = 0;
  for (u32 blocks = len ? lowBits(16 >> halvings) : pattern; blocks; blocks &= blocks - 1) {
    const u32 block = blocks & -blocks;
    u32* const column = r.shared.rows[0] + (columns >> 4 * topBit(block) & 15);
    if (pattern & block) {
      r.reserve(bits);
      const u32 value = readBlock(r, bits, codes, 0);
      if (value) column[(scan & 255) * kRowStride] = value << (len ? 0 : shift);
      count += __popc(__ballot_sync(kAllLanes, value != 0));
      updateScan(r, scan, value != 0);
    }
    if (!len) continue;
    if (separate) refine(r, r.packets[kJxrFlexbits], column + refined, kJxrLastPlace, shift, len);
    else refine(r, bits, column + refined, kJxrLastPlace, shift, len);
  }
  countCoded(r, kJxrHighpass, chroma, count);
  return true;
}

// Adds the prediction to the channel that was just read, and moves it to its 15 `rows` unless that is null.
DEVICE void stageChannel(const Reader& r, Direction direction, u32* rows) {
  __syncwarp();
  // Three coefficients add up along each of four lines of blocks.
  if (direction != kNeither && r.lane < 3 * 4) {
    const u32 along = direction == kAbove ? 4 : 1, across = 5 - along;
    u32* const line = r.shared.rows[(1 + r.lane / 4) * across] + r.lane % 4 * across;
    const u32 second = line[0] + line[along], third = second + line[2 * along], fourth = third + line[3 * along];
    line[along] = second, line[2 * along] = third, line[3 * along] = fourth;
  }
  __syncwarp();
#pragma unroll
  for (u32 round = 0; round < 2; round++) {
    const u32 item = 32 * round + r.lane;
    if (item >= 15 * 4) break;
    uint4& four = ((uint4*)r.shared.rows[1 + item / 4])[item % 4];
    if (rows) __stcs((uint4*)rows + item, four);
    four = make_uint4(0, 0, 0, 0);
  }
  __syncwarp();
}
