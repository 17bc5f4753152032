// The DC and lowpass bands of a JPEG XR macroblock: MB_DC, MB_LP and their prediction.
#pragma once
#include "jxr_codes.cuh"

// Lanes n and 16 + n have coefficient n of each channel. A gray picture has zeros for its chroma.
typedef u32 Lowpass[kJxrTileChannels];

enum Direction : u32 { kLeft, kAbove, kNeither };

DEVICE void readDc(Reader& r, Bits& bits) {
  const u32 channels = r.tile.channels;
  // A bit for each channel, with the first highest.
  const u32 flags = channels > 1 ? r.lookUp(bits, r.tables.dcFlags) : r.read(bits, 1) << 2;
#pragma unroll 1
  for (u32 channel = 0; channel < channels; channel++) {
    const u32 chroma = channel > 0, len = plainBitsOf(r, kJxrDc, chroma);
    u32 value = 0;
    if (flags << channel & 4) {
      value = readLevel(r, bits, readSymbol(r, bits, kJxrLevelFamily, kDcCodes + chroma)) - 1;
      countCoded(r, kJxrDc, chroma, 1);
    }
    value = value << len | r.read(bits, len);
    if (r.read(bits, value != 0)) value = -value;
    if (r.lane == 0) r.shared.lowpass[16 * channel] = value;
  }
}

// Which channels have run-level coded coefficients (CBPLP).
DEVICE u32 readLowpassPattern(Reader& r, Bits& bits) {
  if (r.tile.channels == 1) return r.read(bits, 1);
  const u32 subsampled = r.tile.halvings > 0, len = 3 - subsampled, all = lowBits(len);
  const u32 flipped = r.allBalance < r.noneBalance ? all : 0;
  const bool isSkewed = r.noneBalance <= 0 || r.allBalance < 0;
  const u32 pattern = isSkewed ? r.lookUp(bits, r.tables.lowpassPatterns[subsampled]) ^ flipped : r.read(bits, len);
  r.noneBalance = clamp(r.noneBalance + 1 - 4 * (pattern == 0), -8, 7);
  r.allBalance = clamp(r.allBalance + 1 - 4 * (pattern == all), -8, 7);
  return pattern;
}

// Subsampled U and V take turns in the last places of one block, whose order is fixed.
DEVICE void readLowpass(Reader& r, Bits& bits) {
  const u32 pattern = readLowpassPattern(r, bits), blocks = r.tile.halvings ? 2 : r.tile.channels;
#pragma unroll 1
  for (u32 channel = 0; channel < blocks; channel++) {
    const u32 chroma = channel > 0, len = plainBitsOf(r, kJxrLowpass, chroma), halvings = r.halvings(channel);
    const JxrOrder& order = r.tables.orders[halvings];
    const u32 count = __ldg(&order.count);
    u32* const values = r.shared.lowpass + 16 * channel;
    if (pattern >> channel & 1) {
      r.reserve(bits);
      const u32 value = readBlock(r, bits, BlockCodes(r, kJxrLowpass, chroma), kJxrLastPlace - count);
      if (value) values[halvings ? order.scan[r.lane] : r.lowpassScan & 255] = value;
      countCoded(r, kJxrLowpass, chroma, __popc(__ballot_sync(kAllLanes, value != 0)));
      if (!halvings) updateScan(r, r.lowpassScan, value != 0);
    }
    if (len) refine(r, bits, values + __ldg(&order.refined[r.lane % 16]), count, len, len);
  }
}

// The direction along which the picture changes far less than along the other.
DEVICE Direction leastChange(u64 horizontal, u64 vertical) {
  return 4 * horizontal < vertical ? kLeft : 4 * vertical < horizontal ? kAbove : kNeither;
}

DEVICE u32 distance(u32 a, u32 b) { return int(a) < int(b) ? b - a : a - b; }

// The macroblocks from which the one at hand is predicted. `corner` is above the left one.
struct Neighbours {
  Lowpass left, above, corner;
};

// Takes the coefficients that were read for the macroblock at (x, y) of the tile, and adds their prediction.
DEVICE void predictLowpass(const Reader& r, const Neighbours& near, u32 x, u32 y, Lowpass& own) {
  auto change = [&](const Lowpass& to) {
    return (u64(distance(near.corner[0], to[0])) << (1 + r.tile.halvings)) + distance(near.corner[1], to[1]) +
           distance(near.corner[2], to[2]);
  };
  const u32 byDc = fromLane(leastChange(change(near.above), change(near.left)), 0);
  const u32 direction = x && y ? byDc : x ? kLeft : y ? kAbove : kNeither, index = r.lane % 16;
  __syncwarp();
#pragma unroll
  for (u32 channel = 0; channel < kJxrTileChannels; channel++) own[channel] = r.shared.lowpass[16 * channel + index];
  __syncwarp();
#pragma unroll
  for (u32 channel = 0; channel < kJxrTileChannels; channel++) {
    if (r.lane == index) r.shared.lowpass[16 * channel + index] = 0;
    const u32 halvings = r.halvings(channel), left = near.left[channel], above = near.above[channel];
    // A bit for each coefficient that is predicted.
    const u32 fromLeft = halvings == 0 ? 0x1111 : halvings == 1 ? 0x55 : 0x5;
    const u32 fromAbove = halvings == 0 ? 0xf : halvings == 1 ? 0x11 : 0x3;
    if (direction == kLeft && fromLeft >> index & 1) own[channel] += left;
    if (direction == kAbove && fromAbove >> index & 1) own[channel] += above;
    if (direction == kNeither && index == 0) own[channel] += int(left + above + (halvings > 0)) >> 1;
    // In 4:2:2, two blocks lie one above the other.
    if (direction == kAbove && halvings == 1) {
      const u32 upper = fromLane(above, 5), lower = upper + fromLane(own[channel], 1);
      own[channel] += index == 1 ? upper : index == 5 ? lower : 0;
    }
  }
}

// The direction in which a macroblock's highpass coefficients are predicted.
DEVICE Direction highpassDirection(const Reader& r, const Lowpass& own) {
  const u32 halvings = r.tile.halvings;
  auto size = [&](u32 channel, u32 index) { return u64(fromLane(distance(own[channel], 0), index)); };
  auto chroma = [&](u32 index) { return size(1, index) + size(2, index); };
  u64 horizontal = size(0, 1) + size(0, 2) + size(0, 3) + chroma(1);
  u64 vertical = size(0, 4) + size(0, 8) + size(0, 12) + chroma(halvings ? 2 : 4);
  if (halvings == 1) horizontal += chroma(5), vertical += chroma(6);
  return leastChange(horizontal, vertical);
}
