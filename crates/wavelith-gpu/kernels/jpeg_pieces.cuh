// Where the pieces of a stream lie, and the walk over their blocks.
//
// Each interval is cut into pieces of one size, from its own start. Interval i, which starts at byte b of the stream,
// has the slots from i + b / size on, so the host knows how many there can be. A thread takes a slot, and a thread
// block a *segment* of them. A piece owns the blocks that begin in it.
#pragma once
#include "jpeg_huffman.cuh"

struct Interval {
  u32 index;
  // Bits of the stream.
  u32 start, end;
  u32 firstSlot, lastSlot;
  // The blocks that are read.
  u32 blocks;

  DEVICE bool has(u32 slot) const { return blocks && slot <= lastSlot; }
  DEVICE u32 startOf(u32 slot, const JpegScan& scan) const { return start + (slot - firstSlot) * scan.pieceBytes * 8; }
  DEVICE bool goesOnAfterSegmentOf(u32 slot) const { return lastSlot / kJpegSegment > slot / kJpegSegment; }
};

// How many units of an interval there are up to its last in the window.
DEVICE u32 unitsRead(const JpegScan& scan, u32 interval) {
  const u32 first = interval * scan.intervalUnits, across = scan.unitsAcross;
  const u32 end = min(first + scan.intervalUnits, scan.unitsToWindowEnd);
  if (end == scan.unitsToWindowEnd) return end - first;
  const u32 row = end / across, column = end % across;
  const u32 rows = row + (column > scan.windowStart[0]);
  if (rows <= scan.windowStart[1]) return 0;
  const u32 columns = rows > row ? min(column, scan.windowRight) : scan.windowRight;
  return max((rows - 1) * across + columns, first) - first;
}

DEVICE Interval intervalOf(const JpegArgs& args, const JpegScan& scan, u32 slot) {
  const JpegInterval* list = scratchAt<JpegInterval>(args, scan.intervalList);
  const u32 size = scan.pieceBytes;
  u32 index = 0, start = 0;
  for (u32 last = min(scan.intervals - 1, slot); index < last;) {
    const u32 middle = (index + last + 1) / 2, byte = list[middle - 1].end;
    if (byte < u64(slot - middle + 1) * size) index = middle, start = byte;
    else last = middle - 1;
  }
  const u32 blocks = unitsRead(scan, index) * scan.unitBlocks;
  // A symbol has at most 31 bits, so whatever follows this many bytes is spare.
  const u32 bytes = min(u64(list[index].end - start), u64(blocks) * (scan.isLossless ? 4 : 256));
  const u32 firstSlot = index + start / size;
  return {index, 8 * start, 8 * (start + bytes), firstSlot, firstSlot + (max(bytes, 1u) - 1) / size, blocks};
}

// The beginning of a block.
struct Place {
  u32 bit;
  // What is left of JpegScan::cycle.
  u32 turns;

  DEVICE u32 pack(u32 origin) const { return (bit - origin) << 16 | turns; }
  static DEVICE Place unpack(u32 packed, u32 origin) { return {origin + (packed >> 16), packed & 0xffff}; }
};

// For a walk that only counts blocks.
struct Unwatched {
  DEVICE void step(bool, u32, u32) {}
  DEVICE void symbol(u32, u32, u32) {}
  DEVICE bool wants(u32) const { return true; }
};

struct Walker {
  const u32* stream;
  const JpegStepTable* tables;
  u32 cycle, flatBits;

  // Moves to the first block that begins at or after `stop`, and counts those passed. The loop is flat, so that lanes
  // never wait for each other's blocks. It may read 64 symbols past `stop`.
  template <class Watcher> DEVICE u32 walk(Place& place, u32 stop, Watcher&& watcher) const {
    if (place.bit >= stop) return 0;
    Reader reader{stream, place.bit};
    u32 blocks = 0, zigzag = 0, turns = place.turns;
    const u16* steps = tables[turns & 1].steps[0];
    do {
      watcher.step(zigzag == 0, blocks, reader.bit);
      const u32 window = reader.window(), step = steps[window >> (32 - kJpegStepBits)];
      u32 bits = step & 31, next = zigzag + (step >> 5);
      if ((next & 255) > kEndOfBlock) {
        const u32 symbol = search(tables[turns & 1].codes[zigzag != 0], window);
        bits = bitsOf(symbol), next = zigzag + advanceOf(symbol);
        watcher.symbol(symbol, next, blocks);
      }
      reader.skip(bits);
      const bool ended = next >= kEndOfBlock;
      zigzag = ended ? 0 : next;
      if (ended) blocks++, turns = turns < 4 ? cycle : turns >> 1;
      steps = tables[turns & 1].steps[!ended];
    } while ((zigzag != 0) | ((reader.bit < stop) & watcher.wants(blocks)));
    place = {reader.bit, turns};
    return blocks;
  }

  DEVICE bool repeatsAt(u32 bit) const { return windowAt(stream, bit) == windowAt(stream, bit + flatBits); }

  // Walks a whole piece. Where both the bits and the walk repeat with the flat pattern's period, it jumps.
  DEVICE JpegPiece cross(u32 entry, u32 start, u32 size) const {
    const u32 stop = start + size;
    Place place = Place::unpack(entry, start);
    u32 blocks = 0;
    if (flatBits && place.bit + flatBits < stop && repeatsAt(place.bit)) {
      Place probe = place;
      const u32 each = walk(probe, place.bit + flatBits, Unwatched{});
      u32 same = place.bit;
      if (probe.bit == place.bit + flatBits && probe.turns == place.turns)
        while (same < stop && repeatsAt(same)) same += 32;
      const u32 periods = (min(same, stop) - place.bit) / flatBits;
      place.bit += periods * flatBits;
      blocks = periods * each;
    }
    blocks += walk(place, stop, Unwatched{});
    return {entry, place.pack(stop), blocks};
  }
};

// A barrier must come before its first walk.
DEVICE Walker makeWalker(const JpegArgs& args, const JpegScan& scan) {
  __shared__ __align__(16) JpegStepTable steps[2];
  const JpegTables& tables = tablesOf(args, scan);
  for (u32 pair = 0; pair <= (scan.cycle > 2); pair++) copyTogether<kJpegSegment>(steps[pair], tables.steps[pair]);
  return {scratchAt(args, scan.stream), steps, scan.cycle, tables.flatBits};
}
