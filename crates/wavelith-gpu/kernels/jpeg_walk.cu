// Finds where every block begins. A piece's entry is guessed, and is known to be right once each piece's entry equals
// the exit of the piece before. So guesses change only the time taken. An interval's first piece needs no guess, and
// nothing depends on the exit of its last.
#include "jpeg_pieces.cuh"

namespace {

struct Guess {
  Place place;
  // Whether the flat pattern gave it.
  bool isFlat;
};

// Walks up to a piece from a little before it. A flat stream never corrects a guess, but its pattern shows the phase.
DEVICE Guess guessEntry(const Walker& walker, u32 flatWindow, u32 start, u32 bitsBefore, u32 runUp) {
  Guess guess{{start - min(bitsBefore, runUp), walker.cycle}, false};
  if (bitsBefore >= walker.flatBits && walker.repeatsAt(start - walker.flatBits))
    for (u32 bit = start - walker.flatBits; bit < start && !guess.isFlat; bit++)
      if (windowAt(walker.stream, bit) == flatWindow) guess = {{bit, walker.cycle}, true};
  walker.walk(guess.place, start, Unwatched{});
  return guess;
}

// A piece, once all agree. It has the blocks `first..end` of its interval; the last piece has all that are left.
struct Span {
  Place place;
  u32 stop, first, end;
};

// It is also a barrier.
DEVICE Span findSpan(const JpegArgs& args, const JpegScan& scan, const Interval& interval, u32 slot) {
  __shared__ u32 before[kJpegSegment], openingSlot;
  const JpegPiece* pieces = scratchAt<JpegPiece>(args, scan.pieces);
  const u32 me = threadIdx.x, origin = slot - me;
  const bool isLive = interval.has(slot), isLast = slot == interval.lastSlot;
  const u32 blocks = isLive && !isLast ? pieces[slot].blocks : 0;
  const u32 entry = isLive && slot > interval.firstSlot ? pieces[slot - 1].exit : scan.cycle;
  if (me == 0) openingSlot = isLive ? interval.firstSlot : origin;
  before[me] = sumInGroup<kJpegSegment>(blocks).before;
  __syncthreads();
  u32 earlier = 0;
  if (openingSlot < origin) {
    for (u32 segment = openingSlot / kJpegSegment + me; segment < origin / kJpegSegment; segment += kJpegSegment)
      earlier += scratchAt(args, scan.segmentBlocks)[segment];
    earlier = sumInGroup<kJpegSegment>(earlier).total;
  }
  if (!isLive) return {};
  const u32 first = before[me] + (interval.firstSlot < origin ? earlier : -before[interval.firstSlot - origin]);
  const u32 start = interval.startOf(slot, scan), stop = isLast ? interval.end : start + scan.pieceBytes * 8;
  return {Place::unpack(entry, start), stop, first, isLast ? interval.blocks : min(first + blocks, interval.blocks)};
}

// Reports that an interval is damaged from a block on. A fault of 0 says that the block needs more bits than are left.
DEVICE void reportFrom(const JpegArgs& args, const JpegScan& scan, const Interval& interval, u32 block, u32 fault) {
  JpegInterval& listed = scratchAt<JpegInterval>(args, scan.intervalList)[interval.index];
  atomicMin(&listed.soundBlocks, block);
  report(args, scan, interval.index, fault ? fault : listed.faultIfShort);
}

// Notes where blocks begin, and the first of them that has a wrong symbol. Such a symbol ends its block.
struct Indexer {
  u32* starts;
  u32 count;
  // The block, and in the low byte its fault.
  u32 firstFault = ~0u;

  DEVICE void step(bool begins, u32 block, u32 bit) {
    if (begins) starts[block] = bit;
  }
  DEVICE void symbol(u32 symbol, u32 next, u32 block) {
    const u32 found = symbol & kNoCodeWord ? kJpegBadCodeWord : next > kEndOfBlock && extraOf(symbol) ? kJpegLongBlock : 0;
    if (found) firstFault = min(firstFault, block << 8 | found);
  }
  DEVICE bool wants(u32 block) const { return block < count; }
};

DEVICE void indexBlocks(const JpegArgs& args, const JpegScan& scan, const Interval& interval, u32 slot) {
  const Walker walker = makeWalker(args, scan);
  Span span = findSpan(args, scan, interval, slot);
  if (span.first >= span.end) return;
  u32* const starts = scratchAt(args, scan.blocks) + interval.index * scan.intervalPitch;
  Indexer indexer{starts + span.first, span.end - span.first};
  const u32 passed = walker.walk(span.place, span.stop, indexer);
  // Symbols past the interval's end mean nothing.
  const u32 whole = passed - (span.place.bit > interval.end), faulty = indexer.firstFault >> 8;
  const u32 sound = min(whole, faulty), fault = faulty < whole ? indexer.firstFault & 255 : 0;
  if (sound < indexer.count) reportFrom(args, scan, interval, span.first + sound, fault);
}

// Goes through a batch that is known to have a fault, and reports the difference that has it.
DEVICE void findFaultyDifference(const JpegArgs& args, const JpegScan& scan, const Interval& interval,
                                 const JpegSymbolTable& table, u32 at, u32 bit) {
  for (;; at++) {
    const u32 symbol = lookUp(table, windowAt(scratchAt(args, scan.stream), bit));
    bit += bitsOf(symbol);
    if (bit > interval.end) return reportFrom(args, scan, interval, at, 0);
    if (symbol & kNoCodeWord) return reportFrom(args, scan, interval, at, kJpegBadCodeWord);
  }
}

// A thread writes the batches of differences that begin in its piece, so that its stores are whole sectors.
DEVICE void decodeDifferences(const JpegArgs& args, const JpegScan& scan, const Interval& interval, u32 slot) {
  __shared__ __align__(16) JpegSymbolTable table;
  copyTogether<kJpegSegment>(table, tablesOf(args, scan).symbols[0]);
  const Span span = findSpan(args, scan, interval, slot);
  u32 at = (span.first + kJpegBatch - 1) / kJpegBatch * kJpegBatch;
  if (at >= span.end) return;
  Reader reader{scratchAt(args, scan.stream), span.place.bit};
  for (u32 skipped = span.first; skipped < at; skipped++) reader.skip(bitsOf(lookUp(table, reader.window())));
  u32 seen = 0;
  auto next = [&] {
    const u32 window = reader.window(), symbol = lookUp(table, window);
    reader.skip(bitsOf(symbol));
    seen |= symbol;
    return valueOf(symbol, window) + (advanceOf(symbol) << 15);
  };
  u16* const to = scratchAt<u16>(args, scan.blocks) + interval.index * scan.intervalPitch;
  // If the bits have run out already, they did so in another thread's batch.
  for (; at < span.end && reader.bit <= interval.end; at += kJpegBatch) {
    const u32 firstBit = reader.bit;
    if (at + kJpegBatch > interval.blocks) {
#pragma unroll 1
      for (u32 i = at; i < interval.blocks; i++) to[i] = next();
    } else {
#pragma unroll
      for (u32 i = 0; i < kJpegBatch; i += 8) {
        u32 pairs[4];
#pragma unroll
        for (u32& pair : pairs) pair = next(), pair = __byte_perm(pair, next(), 0x5410);
        __stwb((uint4*)(to + at + i), make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]));
      }
    }
    if (reader.bit > interval.end || seen & kNoCodeWord) return findFaultyDifference(args, scan, interval, table, at, firstBit);
  }
}

// Replaces a piece, and keeps its segment's count of blocks right.
DEVICE void replacePiece(const JpegArgs& args, const JpegScan& scan, const Interval& interval, u32 slot, const JpegPiece& piece) {
  JpegPiece& old = scratchAt<JpegPiece>(args, scan.pieces)[slot];
  if (interval.goesOnAfterSegmentOf(slot))
    atomicAdd(scratchAt(args, scan.segmentBlocks) + slot / kJpegSegment, piece.blocks - old.blocks);
  old = piece;
}

constexpr u32 kSegmentWarps = kJpegSegment / kWarpSize;

// For a lossless scan that does not fall into step, such as that of a ramp. A difference has fewer bits than a warp has
// lanes, so a warp crosses a piece from every entry that it can have, and needs no guess.
DEVICE void tryEveryEntry(const JpegArgs& args, const JpegScan& scan, const Walker& walker) {
  __shared__ u8 exits[kSegmentWarps][kWarpSize];
  const u32 warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
  for (u32 slot = warp, entry = 0; slot < scan.segments * kJpegSegment; slot += kSegmentWarps) {
    const Interval interval = intervalOf(args, scan, slot);
    const bool isCrossed = interval.has(slot) && slot < interval.lastSlot;
    JpegPiece piece{};
    if (isCrossed) piece = walker.cross(Place{lane, scan.cycle}.pack(0), interval.startOf(slot, scan), scan.pieceBytes * 8);
    exits[warp][lane] = Place::unpack(piece.exit, 0).bit;
    __syncthreads();
#pragma unroll 1
    for (u32 each = 0; each < kSegmentWarps; entry = exits[each++][entry])
      if (isCrossed && each == warp && entry == lane) replacePiece(args, scan, interval, slot, piece);
    __syncthreads();
  }
}

}  // namespace

// Makes each segment agree with itself, in at most two rounds for each piece.
KERNEL __launch_bounds__(kJpegSegment) jpegSynchronise(JpegArgs args) {
  __shared__ JpegPiece pieces[kJpegSegment];
  __shared__ u32 starts[kJpegSegment], tickets;
  __shared__ u16 jobs[kJpegSegment];
  const JpegScan* found = findTask<JpegScan>(args);
  if (!found) return;
  const JpegScan& scan = *found;
  const u32 me = threadIdx.x, segment = blockIdx.x - scan.firstSegmentGroup, slot = segment * kJpegSegment + me;
  const Interval interval = intervalOf(args, scan, slot);
  const bool isCrossed = interval.has(slot) && slot < interval.lastSlot;
  const Walker walker = makeWalker(args, scan);
  if (me == 0) tickets = 0;
  if (!__syncthreads_or(isCrossed)) return;

  const u32 size = scan.pieceBytes * 8, start = interval.startOf(slot, scan);
  Guess guess{};
  if (isCrossed) guess = guessEntry(walker, tablesOf(args, scan).flatWindow, start, start - interval.start, scan.runUpBytes * 8);
  pieces[me] = {guess.place.pack(start)};
  starts[me] = start;
  const bool follows = isCrossed && me && slot > interval.firstSlot;
  u32 job = me, served = 0;
  for (bool hasJob = isCrossed;;) {
    if (hasJob) pieces[job] = walker.cross(pieces[job].entry, starts[job], size);
    __syncthreads();
    bool isWrong = follows && pieces[me].entry != pieces[me - 1].exit;
    // Flat pieces yield last, or one wrong exit would run through a whole flat stretch.
    if (!__syncthreads_or(isWrong && !guess.isFlat)) guess.isFlat = false;
    isWrong = isWrong && !guess.isFlat;
    // Repairs are packed into the first warps.
    if (isWrong) pieces[me].entry = pieces[me - 1].exit, jobs[atomicAdd(&tickets, 1) - served] = me;
    const u32 count = __syncthreads_count(isWrong);
    if (count == 0) break;
    served += count;
    hasJob = me < count;
    if (hasJob) job = jobs[me];
  }
  if (isCrossed) scratchAt<JpegPiece>(args, scan.pieces)[slot] = pieces[me];
  const u32 blocks = sumInGroup<kJpegSegment>(interval.goesOnAfterSegmentOf(slot) ? pieces[me].blocks : 0).total;
  if (me == 0) scratchAt(args, scan.segmentBlocks)[segment] = blocks;
}

// A thread block takes a scan, and a thread a seam between two segments. Each repairs onwards until it meets an entry
// that agrees. All move one piece in a round, so none overtakes another, and the one from the left has the last word.
KERNEL __launch_bounds__(kJpegSegment, 2) jpegJoin(JpegArgs args) {
  const JpegScan* found = findTask<JpegScan>(args);
  if (!found) return;
  const JpegScan& scan = *found;
  const Walker walker = makeWalker(args, scan);
  JpegPiece* const pieces = scratchAt<JpegPiece>(args, scan.pieces);
  for (u32 first = 1, rounds = 0; first < scan.segments; first += kJpegSegment) {
    u32 slot = (first + threadIdx.x) * kJpegSegment;
    const Interval interval = intervalOf(args, scan, slot);
    bool goes = interval.has(slot) && slot > interval.firstSlot;
    for (u32 entry = goes ? pieces[slot - 1].exit : 0; __syncthreads_or(goes); slot++) {
      // By now, repairs have taken as long as doing without guesses takes.
      if (scan.isLossless && ++rounds * kSegmentWarps > scan.segments * kJpegSegment) return tryEveryEntry(args, scan, walker);
      goes = goes && slot < interval.lastSlot && pieces[slot].entry != entry;
      if (!goes) continue;
      const JpegPiece piece = walker.cross(entry, interval.startOf(slot, scan), scan.pieceBytes * 8);
      replacePiece(args, scan, interval, slot, piece);
      entry = piece.exit;
    }
  }
}

// The last walk of a lossy scan. It meets every block that is read, so it also gives the verdict.
KERNEL __launch_bounds__(kJpegSegment, 2) jpegIndex(JpegArgs args) {
  const JpegScan* scan = findTask<JpegScan>(args);
  if (!scan || scan->isLossless) return;
  const u32 slot = (blockIdx.x - scan->firstSegmentGroup) * kJpegSegment + threadIdx.x;
  indexBlocks(args, *scan, intervalOf(args, *scan, slot), slot);
}

// The same for a lossless scan.
KERNEL __launch_bounds__(kJpegSegment, 3) jpegDifferences(JpegArgs args) {
  const JpegScan* scan = findTask<JpegScan>(args);
  if (!scan || !scan->isLossless) return;
  const u32 slot = (blockIdx.x - scan->firstSegmentGroup) * kJpegSegment + threadIdx.x;
  decodeDifferences(args, *scan, intervalOf(args, *scan, slot), slot);
}
