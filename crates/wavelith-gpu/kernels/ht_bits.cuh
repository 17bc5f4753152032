// The segments of an HT block and their bit streams (T.814 clause 7.1).
#pragma once
#include "block.cuh"

namespace {

constexpr u32 kMaxSuffix = 4079;

// MagSgn fills the cleanup segment's prefix. In its suffix MEL grows forward and VLC backward.
struct Segments {
  const u8* cleanup;
  u32 cleanupLen, prefixLen = 0;
  const u8* refinement = nullptr;
  u32 refinementLen = 0;
  bool valid = false;

  DEVICE explicit Segments(const Job& job) : cleanup(global(job.data)), cleanupLen(job.len) {
    if (job.passes > 1) {
      cleanupLen = segmentLength(cleanup), cleanup += kSegmentHeader;
      refinement = cleanup + cleanupLen + kSegmentHeader, refinementLen = job.len - cleanupLen - 2 * kSegmentHeader;
    }
    if (cleanupLen < 2) return;
    const u32 suffixLen = cleanup[cleanupLen - 1] << 4 | (cleanup[cleanupLen - 2] & 0xf);
    valid = suffixLen >= 2 && suffixLen <= min(cleanupLen, kMaxSuffix);
    if (valid) prefixLen = cleanupLen - suffixLen;
  }
};

// Removes the bits of `word` that are set in `stuffed`, closing the gaps downward.
DEVICE u32 unstuff(u32 word, u32 stuffed) {
  for (; stuffed; stuffed ^= 1u << topBit(stuffed)) word = blend(lowBits(topBit(stuffed)), word, word >> 1);
  return word;
}

// The top bit of each byte whose low seven bits are all set.
DEVICE u32 sevenOnes(u32 bytes) { return ((bytes & 0x7f7f7f7f) + 0x01010101) & 0x80808080; }

// The bits of four bytes that are read forward, where a byte after FF has only seven.
struct ForwardWord {
  u32 bits, count;

  // `fill` stands for the bytes from `len` on.
  DEVICE ForwardWord(const u8* bytes, u32 len, u32 at, u32 fill) : bits(fill), count(32) {
    if (at >= len) return;
    // Five bytes, from the one before, lie in two aligned words.
    const u32 lead = u64(bytes + at - 1) % 4, inside = lowBits(8 * min(len - at, 4u));
    const u32* words = (const u32*)(bytes + at - 1 - lead);
    const u32 low = words[0], high = words[1];
    const u32 before = __funnelshift_r(low, high, 8 * lead) & (at ? ~0u : ~0xffu);
    const u32 stuffed = sevenOnes(before) & before & inside;
    bits = unstuff(blend(inside, __funnelshift_rc(low, high, 8 * lead + 8), fill), stuffed), count -= __popc(stuffed);
  }
};

// Up to 64 bits, the next one lowest.
struct BitBuffer {
  u64 bits = 0;
  u32 count = 0;

  DEVICE void append(u32 word, u32 width) { bits |= u64(word) << count, count += width; }
  DEVICE u32 peek() const { return u32(bits); }
  DEVICE void skip(u32 width) { bits >>= width, count -= width; }
};

// SigProp's stream, with zeros past its end.
struct ForwardBits : BitBuffer {
  const u8* bytes;
  u32 len, at = 0;

  DEVICE ForwardBits(const u8* bytes, u32 len) : bytes(bytes), len(len) {}

  DEVICE void ensure32() {
    for (; count < 32; at += 4) {
      const ForwardWord word(bytes, len, at, 0);
      append(word.bits, word.count);
    }
  }
};

// VLC's and MagRef's streams, read backward, with zeros past their end. After a byte over 8F, a byte
// whose low seven bits are set has no eighth.
struct BackwardBits : BitBuffer {
  const u32* next;  // the aligned word that `low` came from
  u32 low, high;    // loaded a refill ahead; the next four bytes straddle them
  u32 shift, last;
  int left;

  DEVICE BackwardBits(const u8* end, int len, u32 lastByte) : shift(u64(end) % 4 * 8), last(lastByte), left(len) {
    next = (const u32*)(end - shift / 8) - 1, low = next[0], high = next[1];
  }

  DEVICE void ensure32() {
    while (count < 32) {
      const u32 bytes = __byte_perm(__funnelshift_r(low, high, shift), 0, 0x0123) & lowBits(8 * clamp(left, 0, 4));
      const u32 before = bytes << 8 | last;
      const u32 stuffed = sevenOnes(bytes) & before & ((before & 0x70707070) + 0x70707070);
      append(unstuff(bytes, stuffed), 32 - __popc(stuffed));
      last = bytes >> 24, left -= 4, high = low;
      if (left > 0) low = *--next;
    }
  }
};

// The adaptive run-length decoder (7.3.3).
struct Mel {
  const u8* bytes;
  int left;      // before the segment's last byte, which like all after it counts as FF
  u32 upcoming;  // loaded a byte ahead
  u32 bits = 0, count = 0, afterFF = 0;
  int state = 0;
  int run = 0;  // twice the zeros to come, plus one if a one follows them

  DEVICE Mel(const u8* bytes, int len) : bytes(bytes), left(len - 1), upcoming(*bytes) {}

  DEVICE bool event(const HtTables& tables) {
    if (run == 0) decodeRun(tables);
    const bool one = run == 1;
    run = max(run - 2, 0);
    return one;
  }

  DEVICE void decodeRun(const HtTables& tables) {
    if (count < 6) {
      // The suffix's length shares the last byte but one, and counts as ones.
      const u32 byte = left > 1 ? upcoming : left == 1 ? upcoming | 0xf : 0xff, width = 8 - afterFF;
      bits = bits << width | (byte & lowBits(width)), count += width, afterFF = byte == 0xff;
      if (--left > 0) upcoming = *++bytes;
    }
    const u32 exponent = tables.melExponents[state];
    if (bits >> --count & 1) {
      run = 2 << exponent, state = min(state + 1, int(kLastMelState));
    } else {
      count -= exponent;
      run = 2 * (bits >> count & lowBits(exponent)) + 1, state = max(state - 1, 0);
    }
  }
};

}  // namespace
