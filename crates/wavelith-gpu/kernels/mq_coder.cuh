// The MQ decoder (T.800 annex C) without branches, so lanes that decode different blocks stay in step.
#pragma once
#include "block.cuh"

namespace {

__shared__ __align__(16) MqTables tables;

struct Decision { bool bit, adapts; u32 successor; };  // if it adapts, the context becomes `successor`

struct Mq {
  static constexpr int kMaxShift = 15, kUniformShift = 2;  // the most bits that one decision uses up
  static constexpr int kMaxSpare = 48;
  // A fills the top half of its word, so the renormalising shift is a count of leading zeros. C is 64 bits:
  // 16 line up with A, and `spare` valid ones follow. A decision needs spare >= 0 and may leave it negative.
  u32 a, cHigh, cLow;
  int spare;
  const u32* words;
  u32 position, end;   // in bytes from `words`
  u32 word, nextWord;  // the aligned words at `position`, loaded one refill before they are needed
  u32 afterFF;

  // Raw segments use C as a plain bit buffer, without the zero bit that leads an arithmetic code.
  DEVICE void start(u32 first, u32 count, bool raw) {
    a = 0x80000000, cHigh = cLow = afterFF = 0, spare = -kMaxShift - raw;
    position = first, end = first + count, word = words[first / 4], nextWord = words[first / 4 + 1];
  }

  // Takes up to four bytes and stops after an FF, so only the first byte can be stuffed or a marker.
  // On any data, `position` stops one byte past the end.
  DEVICE void refill(bool raw = false) {
    if (spare > kMaxSpare - 8) return;
    const u32 bytesLeft = min(max(int(end - position), 0), 4);
    u32 bytes = __funnelshift_r(word, nextWord, position * 8) | __funnelshift_lc(0, ~0u, 8 * bytesLeft);
    const bool marker = afterFF && (bytes & 0xff) > 0x8f;  // from here on, as past the end, feed ones
    if (raw && afterFF) bytes &= ~0x80u;  // the stuffed bit of an arithmetic code is a carry, but a raw one is dropped
    if (marker) bytes = ~0u;
    const u32 ff = (~bytes - 0x01010101) & bytes & 0x80808080;  // its lowest bit marks the first FF
    const u32 fitting = __funnelshift_rc(~0u, 0, max(spare + 32 - kMaxSpare + 7, 0) & ~7);
    const u32 taken = (ff ^ (ff - 1)) & fitting, takenBits = __popc(taken);
    spare -= afterFF && !marker;  // a stuffed byte overlaps the FF by one bit
    const u64 incoming = u64(__byte_perm(bytes & taken, 0, 0x0123)) << 32;
    const u64 c = (u64(cHigh) << 32 | cLow) + (incoming >> ((16 + spare) & 63));
    cHigh = c >> 32, cLow = c, spare += takenBits, afterFF = ff & taken;
    const u32 before = position;
    if (!marker) position += takenBits / 8;
    if ((before ^ position) & 4) word = nextWord;
    nextWord = words[position / 4 + 1];
  }

  // With the context word 0, the decision is 0 and nothing changes.
  DEVICE Decision decide(u32 context) {
#ifdef __CUDA_ARCH__
    // PTX keeps the conditions in predicates, where each xor comes free with a comparison. Both successors
    // are loaded first, so that the load overlaps the arithmetic.
    const u32 pair = __cvta_generic_to_shared(tables.successors) + (context >> 16);
    u32 bit, adapts, successor;
    asm(R"({ .reg .pred lower, flip, one, small;
             .reg .b32 qe, width, shift, after0, after1;
             ld.shared.v2.u32 {after0, after1}, [%8];
             mul.lo.u32 qe, %7, 65536;
             sub.u32 width, %0, qe;
             setp.lt.u32 lower, %1, qe;              // C is in the lower subinterval
             setp.ge.xor.u32 flip, %7, %9, lower;    // the decision: MPS xor lower ...
             setp.lt.xor.u32 one, width, qe, flip;   // ... xor the conditional exchange
             @!lower sub.u32 %1, %1, qe;
             selp.b32 width, qe, width, lower;
             bfind.shiftamt.u32 shift, width;        // renormalise
             setp.ge.s32 small, width, 0;
             shl.b32 %0, width, shift;
             shf.l.clamp.b32 %1, %2, %1, shift;
             shl.b32 %2, %2, shift;
             sub.s32 %3, %3, shift;
             selp.u32 %4, 1, 0, one;
             selp.u32 %5, 1, 0, small;
             selp.b32 %6, after1, after0, one; })"
        : "+r"(a), "+r"(cHigh), "+r"(cLow), "+r"(spare), "=r"(bit), "=r"(adapts), "=r"(successor)
        : "r"(context), "r"(pair), "n"(kMpsIsOne));
    return {bit != 0, adapts != 0, successor};
#else
    const u32 qe = context << 16, upper = a - qe;
    const bool lower = cHigh < qe, bit = (context >= kMpsIsOne) ^ lower ^ (upper < qe);
    if (!lower) cHigh -= qe;
    const u32 width = lower ? qe : upper, shift = __clz(width);
    a = width << shift, cHigh = __funnelshift_lc(cLow, cHigh, shift), cLow <<= shift, spare -= shift;
    return {bit, shift != 0, tables.successors[(context >> 16) / 8][bit]};
#endif
  }

  // One bit of a raw segment (D.6), or 0 and no change unless `go`.
  DEVICE Decision rawBit(bool go) {
    const bool bit = go && int(cHigh) < 0;
    cHigh = __funnelshift_l(cLow, cHigh, go), cLow <<= go, spare -= go;
    return {bit, false, 0};
  }

  // Eight decisions of 0 in one subtraction, if all are the MPS and none renormalises.
  DEVICE bool skipEightZeros(u32 context) {
    const u32 eightQe = context << 19;
    const bool fits = !(context & 0xf000) && context < kMpsIsOne;
    if (!(spare >= 0 && fits && cHigh >= eightQe && int(a - eightQe) < 0)) return false;
    a -= eightQe, cHigh -= eightQe;
    return true;
  }
};

}  // namespace
