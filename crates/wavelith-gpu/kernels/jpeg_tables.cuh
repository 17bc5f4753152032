// Builds a scan's decoding tables from its definitions (T.81 annex C), with one thread block.
#pragma once
#include "jpeg_huffman.cuh"

static_assert(kJpegChunkThreads == kJpegSymbols, "a thread takes a symbol");

// A *step* passes over every symbol whose code word lies within a prefix of the window: bits | advance << 5. An end of
// block advances by 257, and a code word longer than the prefix by 65. So a step must be taken symbol by symbol just
// when the low byte of the place that it leads to is over 64.
DEVICE u32 makeStep(const JpegCode (&pair)[2], bool isAc, u32 prefix) {
  u32 bits = 0, advance = 0;
  while (bits < kJpegStepBits && advance < 48) {
    const u32 symbol = search(pair[isAc || bits], prefix << (32 - kJpegStepBits) << bits);
    if (bits + lengthOf(symbol) > kJpegStepBits) break;
    bits += bitsOf(symbol);
    advance += advanceOf(symbol) < kEndOfBlock ? advanceOf(symbol) : 257;
  }
  return bits | (bits ? advance : 65) << 5;
}

DEVICE u32 meaningOf(u32 value, bool isAc, bool isLossless) {
  const u32 run = value >> 4, extra = value & 15;
  const u32 advance = isLossless ? (run ? kHalfRange : kEndOfBlock) : !isAc || extra || run == 15 ? run + 1 : kEndOfBlock;
  return extra << kExtraShift | advance << kAdvanceShift;
}

// Returns the definition's length. `zero` gets the code word of the value 0, if there is one: word << 5 | length.
DEVICE u32 buildCode(JpegCode& code, u32& zero, const u8* definition, bool isAc, bool isLossless) {
  const u32 me = threadIdx.x;
  u32 count = 0, word = 0, own = 0;
#pragma unroll
  for (u32 shorter = 0; shorter < 16; shorter++) {
    const u32 more = definition[shorter];
    if (me - count < more) own = (word + me - count) << 5 | (shorter + 1);
    if (me == shorter) code.offsets[me] = count - word, code.limits[me] = (word + more) << (15 - shorter);
    count += more;
    word = 2 * (word + more);
  }
  constexpr u32 kUnassigned = kNoCodeWord | kEndOfBlock << kAdvanceShift;
  code.meanings[me] = me < count ? meaningOf(definition[16 + me], isAc, isLossless) : kUnassigned;
  if (me == 0) code.meanings[kJpegSymbols] = kUnassigned;
  if (me < count && definition[16 + me] == 0) atomicMin(&zero, own);
  return 16 + count;
}

// In a flat area every block is a difference of 0 and an end of block, so the stream repeats with the cycle.
DEVICE void findFlatPattern(JpegTables& tables, const JpegScan& scan, const u32 (&zeros)[2][2]) {
  u32 bits = 0, pattern = 0;
  bool exists = true;
  for (u32 turns = scan.cycle; turns > 1; turns >>= 1)
    for (u32 isAc = 0; isAc < (scan.isLossless ? 1 : 2); isAc++) {
      const u32 zero = zeros[turns & 1][isAc], length = zero & 31;
      exists = exists && zero != ~0u;
      pattern |= bits < 32 ? zero >> 5 << (32 - length) >> bits : 0;
      bits += length;
    }
  for (u32 filled = bits; filled < 32; filled *= 2) pattern |= pattern >> filled;
  tables.flatBits = exists ? bits : 0;
  tables.flatWindow = pattern;
}

DEVICE void buildTables(const JpegArgs& args, const JpegScan& scan) {
  __shared__ __align__(16) JpegCode codes[2][2];
  __shared__ u32 zeros[2][2];
  const u32 me = threadIdx.x, pairs = scan.cycle > 2 ? 2 : 1;
  if (me < 4) zeros[me / 2][me % 2] = ~0u;
  __syncthreads();
  const u8* definition = global(scan.definitions);
  for (u32 i = 0; i < 2 * pairs; i++)
    definition += buildCode(codes[i / 2][i % 2], zeros[i / 2][i % 2], definition, i % 2, scan.isLossless);
  __syncthreads();
  JpegTables& tables = tablesOf(args, scan);
  if (me == 0) findFlatPattern(tables, scan, zeros);
  for (u32 pair = 0; pair < pairs; pair++) {
    JpegStepTable& many = tables.steps[pair];
    JpegSymbolTable& one = tables.symbols[pair];
    const JpegCode& code = codes[pair][!scan.isLossless];
    copyTogether<kJpegChunkThreads>(many.codes, codes[pair]);
    copyTogether<kJpegChunkThreads>(one.code, code);
    for (u32 prefix = me; prefix < 1 << kJpegStepBits; prefix += kJpegChunkThreads) {
      many.steps[0][prefix] = makeStep(codes[pair], false, prefix);
      many.steps[1][prefix] = makeStep(codes[pair], true, prefix);
    }
    for (u32 prefix = me; prefix < 1 << kJpegSymbolBits; prefix += kJpegChunkThreads) {
      const u32 symbol = search(code, prefix << (32 - kJpegSymbolBits));
      one.symbols[prefix] = lengthOf(symbol) <= kJpegSymbolBits ? symbol : 0;
    }
  }
}
