// JPEG XR's adaptive codes, the run-level code of a block, and the plain bits that follow it.
#pragma once
#include "jxr_bits.cuh"

DEVICE u32 fromLane(u32 value, u32 lane) { return __shfl_sync(kAllLanes, value, lane); }

DEVICE u32 plainBitsOf(const Reader& r, u32 band, u32 chroma) { return fromLane(r.plainBits, 2 * band + chroma); }

DEVICE void countCoded(Reader& r, u32 band, u32 chroma, u32 count) {
  if (r.lane == 2 * band + chroma) r.coded += count;
}

DEVICE u32 readSymbol(Reader& r, Bits& bits, u32 family, u32 code) {
  const u32 symbol = r.lookUp(bits, r.tables.families[family].codes[fromLane(r.choice, code)]);
  if (r.lane == 0) atomicAdd(&r.shared.counts[code * kJxrSymbols + symbol], 1u);
  return symbol;
}

// The rest of a magnitude, after its ABS_LEVEL_INDEX.
DEVICE u32 readLevel(const Reader& r, Bits& bits, u32 symbol) {
  if (symbol != kJxrLevelEscape)
    return (kJxrLevelBases >> 4 * symbol & 15) + r.read(bits, kJxrLevelBits >> 4 * symbol & 15);
  u32 len = 4 + r.read(bits, 4);
  if (len == 19) len += r.read(bits, 2);
  if (len == 22) len += r.read(bits, 3);
  const u32 level = 2 + (1 << len) + (r.window(bits.at) >> (32 - len));
  r.leap(bits, len);
  return level;
}

// The places after this have steps of their own: the last two, and then steps that read nothing and end the block.
constexpr u32 kLastUsualPlace = kJxrLastPlace - 2;

// The run-level codes of luma or chroma in one band.
struct BlockCodes {
  u32 band, levelCode;
  // The words at which the steps start. For later coefficients, as if each place had its own.
  u32 first, broken, unbroken;
  u32 *symbolCounts, *levelCounts;

  DEVICE BlockCodes(const Reader& r, u32 band, u32 chroma) : band(band) {
    const u32 codes = kRunLevelCodes + (band - kJxrLowpass) * kBandCodes, own = codes + chroma * kClassCodes;
    levelCode = codes + kLevelCodes;
    first = fromLane(r.steps, own);
    broken = fromLane(r.steps - 256 * kLastUsualPlace, own + 1);
    unbroken = fromLane(r.steps - 256 * kLastUsualPlace, own + 2);
    symbolCounts = r.shared.counts + own * kJxrSymbols, levelCounts = r.shared.counts + levelCode * kJxrSymbols;
  }
};

// A load that stays one predicated instruction, where C++ would give a branch.
DEVICE void loadIf(bool p, u32& to, const u16* from) {
#ifdef __CUDA_ARCH__
  asm(PREDICATED("ld.global.nc.u16 %0, [%2]") : "+r"(to) : "r"(u32(p)), "l"(from));
#else
  if (p) to = *from;
#endif
}

// Reads a block whose places start after `previous`. Lane n gets the coefficient at place n, or 0.
//
// This is the serial heart. All lanes follow the same codes, and each only keeps the step of its own place. Whatever
// else a coefficient needs is done for all of them at once, afterwards.
DEVICE u32 readBlock(Reader& r, Bits& bits, const BlockCodes& codes, u32 previous) {
  const u32* const steps = opaque((const u32*)&r.tables);
  const u16* const runs = opaque(r.tables.runs[0]);
  u32 place = previous, step, own = kJxrNoStep, large = 0, ownLarge = 0;

  auto readStep = [&](u32 table) {
    const u32 window = r.window(bits.at);
    step = __ldg(steps + (table + (bits.ahead >> 24)));
    bits.ahead = __funnelshift_l(0, window, step), bits.at += step;
  };
  // Reads the sign and the magnitude of a step that was too short for them.
  auto readValue = [&] {
    const u32 cell = step >> kJxrStepLevel & 31, context = cell >= kJxrSymbols;
    const bool isNegative = r.read(bits, 1);
    large = 1;
    if (cell == context * kJxrSymbols) {
      const u32 choice = fromLane(r.choice, codes.levelCode + context);
      const u32 symbol = r.lookUp(bits, r.tables.families[kJxrLevelFamily].codes[choice]);
      large = readLevel(r, bits, symbol);
      step += symbol << kJxrStepLevel;
    }
    if (isNegative) large = -large;
    r.leap(bits, 0);
  };
  auto hasValue = [&] { return step >= 1 << kJxrStepValue; };
  u32 table = codes.unbroken;
  auto moveOn = [&](bool afterZeros) {
    u32 run = (place + 1) << 8;
    loadIf(afterZeros, run, runs + __funnelshift_l(bits.ahead, place, kJxrRunBits));
    table = afterZeros ? codes.broken : table;
    bits.ahead = __funnelshift_l(0, bits.ahead, run), bits.at += run & 255;
    place = run >> 8;
  };

  readStep(codes.first);
  if (!hasValue()) readValue();
  moveOn(step & kJxrZerosPrecede);
  if (place > kJxrLastPlace) step = 0;
  for (;;) {
    if (r.lane == place) own = step, ownLarge = large;
    if (!(step & kJxrGoesOn)) break;
    do {
      moveOn(step & kJxrZerosFollow);
      readStep(table + 256 * max(place, kLastUsualPlace));
      if (r.lane == place) own = step;
    } while (hasValue() && step & kJxrGoesOn);
    if (hasValue()) break;
    readValue();
  }
  bits.at %= 1 << kJxrStepFields;
  if (place > kJxrLastPlace) r.overflowed |= 1 << codes.band;

  atomicAdd(codes.symbolCounts + (own >> kJxrStepSymbol & 31), 1u);
  atomicAdd(codes.levelCounts + (own >> kJxrStepLevel & 31), 1u);
  const u32 value = int(own) >> kJxrStepValue;
  return r.lane > kJxrLastPlace ? 0 : value ? value : ownLarge;
}

// Counts the places of a block that are in use. A coefficient moves forward once it is more common than the one before.
DEVICE void updateScan(const Reader& r, u32& scan, bool isUsed) {
  if (isUsed) scan += 256;
  for (;;) {
    const u32 before = __shfl_up_sync(kAllLanes, scan, 1);
    const u32 moving = __ballot_sync(kAllLanes, isUsed && scan > (before | 255));
    if (!moving) return;
    const u32 place = __ffs(moving) - 1;
    scan = fromLane(scan, r.lane + (r.lane == place - 1) - (r.lane == place));
    isUsed &= r.lane > place;
  }
}

// The lanes from here on each refine one coefficient of a block, in the order of their plain bits.
constexpr u32 kFirstRefiner = 16;

// Joins `count` coefficients, which stand above `shift` bits, with the top `len` of those bits. `own` is a refiner's.
//
// A sign follows the plain bits only if they are not zero while the coefficient is, so their places depend on each
// other. Each lane works out whether it would have a sign for any number of signs before it, and then follows the
// answers of the lanes before it.
DEVICE void refine(const Reader& r, Bits& bits, u32* own, u32 count, u32 shift, u32 len) {
  const u32 turn = r.lane - kFirstRefiner;
  const bool refines = turn < count;
  r.reserve(bits);
  const u32 window = r.window(bits.at + turn % 16 * len);
  u32 signs = __brev(window);
#pragma unroll
  for (u32 covered = 1; covered < 16; covered *= 2) signs |= signs >> (min(2 * covered, len) - min(covered, len));
  __syncwarp();
  const u32 coarse = refines ? *own : 1;
  if (coarse) signs = 0;

  // Two to the power of the number of signs so far.
  u32 before = 1;
#pragma unroll
  for (u32 distance = 15; distance > 0; distance--) before += before & __shfl_up_sync(kAllLanes, signs, distance);
  const u32 offset = topBit(before), found = window << offset;
  r.leap(bits, count * len + fromLane(offset, 31));
  const u32 low = found >> (32 - len) << (shift - len);
  if (refines) *own = (coarse << shift) + (int(coarse ? coarse : found << len) < 0 ? -low : low);
}

// Lets the number of plain bits follow the coefficients that the macroblock had.
DEVICE void updateModels(Reader& r) {
  const u32 weight = r.tile.weights[min(r.lane / 2, kJxrHighpass)][r.lane % 2];
  const int excess = (int(r.coded * weight / 16) - kJxrModelTarget) >> 2;
  const int state = r.modelState + (abs(excess) >= 8 ? clamp(excess + (excess < 0 ? 4 : -4), -16, 15) : 0);
  const u32 moved = clamp(int(r.plainBits) + (state > 8) - (state < -8), 0, kJxrMostPlainBits);
  r.modelState = moved == r.plainBits ? clamp(state, -8, 8) : 0;
  r.plainBits = moved;
  r.coded = 0;
}

// The place of a lane's code among those of its band, if it is a run-level code.
DEVICE u32 codeInBand(const Reader& r) { return (r.lane - kRunLevelCodes) % kBandCodes; }

DEVICE const JxrFamily& familyOf(const Reader& r) {
  const u32 code = codeInBand(r);
  return r.tables.families[r.lane < kQuadrantCode                          ? kJxrLevelFamily
                           : r.lane == kPatternCode && r.tile.channels > 1 ? kJxrYuvCountFamily
                           : r.lane < kRunLevelCodes                       ? kJxrCountFamily
                           : code >= kLevelCodes                           ? kJxrLevelFamily
                           : code % kClassCodes                            ? kJxrIndexFamily
                                                                           : kJxrFirstFamily];
}

// Lets each code follow the symbols that were read.
DEVICE void adapt(Reader& r) {
  __syncwarp();
  if (r.lane < kAdaptiveCodes) {
    const JxrFamily& family = familyOf(r);
    const u32 last = family.choices - 1;
    int lower = r.evidence[0], upper = r.evidence[1];
#pragma unroll
    for (u32 symbol = 0; symbol < kJxrSymbols; symbol++) {
      u32& count = r.shared.counts[r.lane * kJxrSymbols + symbol];
      lower += __ldg(&family.gains[max(r.choice, 1u) - 1][symbol]) * count;
      upper += __ldg(&family.gains[min(r.choice, last - 1)][symbol]) * count;
      count = 0;
    }
    const int move = lower < -kJxrThreshold && r.choice > 0 ? -1 : upper > kJxrThreshold && r.choice < last;
    r.choice += move;
    r.evidence[0] = move ? 0 : clamp(lower, -kJxrMostEvidence, kJxrMostEvidence);
    r.evidence[1] = move ? 0 : clamp(upper, -kJxrMostEvidence, kJxrMostEvidence);
  }
  __syncwarp();

  const u32 code = codeInBand(r), levelCode = r.lane - code + kLevelCodes;
  const u32 level0 = fromLane(r.choice, levelCode % 32), level1 = fromLane(r.choice, (levelCode + 1) % 32);
  // After a zero, no magnitude has the second context. Sharing those steps spares the cache.
  const u32* const steps = code % kClassCodes == 0   ? r.tables.first[r.choice][level0 % 2][level1 % 2]
                           : code % kClassCodes == 1 ? r.tables.broken[r.choice % 4][level0 % 2][0]
                                                     : r.tables.unbroken[r.choice % 4][level0 % 2][level1 % 2][0];
  r.steps = steps - (const u32*)&r.tables;
}
