// Huffman decoding (T.81 F.2.2). A *stream* is a scan without its stuffing and markers, in words that have their first
// bit on top. A *window* is its next 32 bits.
//
// A *symbol* has 16 bits: the code word's length, the number of extra bits after it, and how far it advances in the
// block. An advance of kEndOfBlock or more ends the block.
#pragma once
#include "jpeg.cuh"

constexpr u32 kExtraShift = 5, kAdvanceShift = 9;
constexpr u32 kEndOfBlock = 64;
// The lossless difference 32768, which has no extra bits (T.81 table H.2).
constexpr u32 kHalfRange = kEndOfBlock | 1;
// Set in the symbol of bits that are no code word. They end the block, since a wrong guess meets them in any file.
constexpr u32 kNoCodeWord = 32 << kAdvanceShift;

DEVICE u32 lengthOf(u32 symbol) { return symbol & 31; }
DEVICE u32 extraOf(u32 symbol) { return symbol >> kExtraShift & 15; }
DEVICE u32 bitsOf(u32 symbol) { return lengthOf(symbol) + extraOf(symbol); }
DEVICE u32 advanceOf(u32 symbol) { return symbol >> kAdvanceShift; }

// EXTEND, T.81 figure F.12.
DEVICE u32 valueOf(u32 symbol, u32 window) {
  const u32 extra = window << lengthOf(symbol), negative = int(~extra) >> 31;
  return (__funnelshift_l(extra ^ negative, 0, extraOf(symbol)) ^ negative) - negative;
}

DEVICE u32 windowAt(const u32* stream, u32 bit) { return __funnelshift_l(stream[bit / 32 + 1], stream[bit / 32], bit); }

// For threads that read far apart. Neighbours share cache lines, and are faster with windowAt.
struct Reader {
  const u32* stream;
  u32 bit;
  u32 high = stream[bit / 32], low = stream[bit / 32 + 1];

  DEVICE u32 window() const { return __funnelshift_l(low, high, bit); }
  DEVICE void skip(u32 count) {
    if (((bit + count) ^ bit) & 32) high = low, low = stream[(bit + count) / 32 + 1];
    bit += count;
  }
};

// Decodes any code word, by bisection of the lengths.
DEVICE u32 search(const JpegCode& code, u32 window) {
  u32 shorter = 0;
#pragma unroll
  for (u32 step = 8; step; step /= 2) shorter += window >> 16 >= code.limits[shorter + step - 1] ? step : 0;
  return code.meanings[min((window >> (31 - shorter)) + code.offsets[shorter], kJpegSymbols)] | (shorter + 1);
}

DEVICE u32 lookUp(const JpegSymbolTable& table, u32 window) {
  const u32 symbol = table.symbols[window >> (32 - kJpegSymbolBits)];
  return symbol ? symbol : search(table.code, window);
}

DEVICE JpegTables& tablesOf(const JpegArgs& args, const JpegScan& scan) { return *scratchAt<JpegTables>(args, scan.tables); }
