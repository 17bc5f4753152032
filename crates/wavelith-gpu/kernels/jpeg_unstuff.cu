// From a scan's bytes to its stream and the ends of its intervals (T.81 B.1.1.5, E.2.4). One launch counts what each
// chunk holds, and the next moves it. A scan's first thread block has no chunk: it prepares for later launches.
#include "jpeg_tables.cuh"

namespace {

constexpr u32 kThreadBytes = kJpegChunkBytes / kJpegChunkThreads;
static_assert(kThreadBytes == sizeof(uint4), "");
constexpr u32 kFirstRestartMarker = 0xd0, kStartOfImage = 0xd8, kEndOfImage = 0xd9;

// One thread's bytes. The masks have a bit for each.
struct Bytes {
  u32 words[4];
  u32 kept, markers;

  // Both counts, for one sum over the chunk.
  DEVICE u32 counts() const { return __popc(kept) | __popc(markers) << 16; }
};

// A bit for each byte of the word that is FF. The product gathers the four flags on top.
DEVICE u32 fullBytes(u32 word) { return (((word & 0x7f7f7f7f) + 0x01010101) & word & 0x80808080) * 0x00204081 >> 28; }

DEVICE Bytes loadBytes(const JpegScan& scan, u32 at) {
  if (at >= scan.codedBytes) return {};
  const u8* from = global(scan.coded) + at;
  const uint4 loaded = *(const uint4*)from;
  const bool followsFull = at && from[-1] == 0xff;
  const bool precedesZero = at + kThreadBytes < scan.codedBytes && from[kThreadBytes] == 0;
  Bytes bytes{{loaded.x, loaded.y, loaded.z, loaded.w}};
  u32 full = 0, zero = 0;
#pragma unroll
  for (u32 i = 0; i < 4; i++) full |= fullBytes(bytes.words[i]) << 4 * i, zero |= fullBytes(~bytes.words[i]) << 4 * i;
  const u32 present = lowBits(min(scan.codedBytes - at, kThreadBytes));
  const u32 afterFull = full << 1 | followsFull, beforeZero = (zero & present) >> 1 | precedesZero << (kThreadBytes - 1);
  bytes.kept = present & (full & beforeZero | ~full & ~afterFull);
  bytes.markers = present & afterFull & ~full & ~zero;
  return bytes;
}

// Writes a chunk's kept bytes from byte `start` of the stream on, in whole words where they are all its own.
DEVICE void moveBytes(u32* stream, u32 start, const Bytes& bytes, u32 before, u32 total) {
  __shared__ u32 packed[kJpegChunkBytes / 4 + 1];
  // Bytes go to their place ^ 3, which puts the first of each word on top.
  const u32 me = threadIdx.x, lead = start % 4, end = lead + total;
  u32 next = lead + before;
#pragma unroll
  for (u32 i = 0; i < kThreadBytes; i++)
    if (bytes.kept >> i & 1) ((u8*)packed)[next++ ^ 3] = bytes.words[i / 4] >> i % 4 * 8;
  __syncthreads();
  u32* const to = stream + start / 4;
  for (u32 i = me + (lead > 0); i < end / 4; i += kJpegChunkThreads) to[i] = packed[i];
  const u32 edge = me < 4 ? me : end / 4 * 4 + me - 4;
  const bool isShared = me < 4 ? lead > 0 : me < 8 && (end >= 4 || lead == 0);
  if (isShared && edge >= lead && edge < end) ((u8*)to)[edge ^ 3] = ((u8*)packed)[edge ^ 3];
}

}  // namespace

KERNEL __launch_bounds__(kJpegChunkThreads) jpegSurvey(JpegArgs args) {
  const JpegScan* scan = findTask<JpegScan>(args);
  if (!scan) return;
  const u32 group = blockIdx.x - scan->firstChunkGroup;
  if (group == 0) {
    if (scan->definitions) buildTables(args, *scan);
    return;
  }
  const u32 chunk = group - 1;
  const Bytes bytes = loadBytes(*scan, chunk * kJpegChunkBytes + threadIdx.x * kThreadBytes);
  const u32 counts = sumInGroup<kJpegChunkThreads>(bytes.counts()).total;
  if (threadIdx.x == 0) scratchAt(args, scan->chunkCounts)[chunk] = counts;
}

KERNEL __launch_bounds__(kJpegChunkThreads) jpegUnstuff(JpegArgs args) {
  const JpegScan* found = findTask<JpegScan>(args);
  if (!found) return;
  const JpegScan& scan = *found;
  const u32 me = threadIdx.x, group = blockIdx.x - scan.firstChunkGroup;
  if (group == 0) {
    for (u32 c = 0; c < scan.componentCount; c++)
      for (u32 run = me; run * kJpegRun < scan.components[c].differences; run += kJpegChunkThreads)
        scratchAt(args, scan.components[c].sums.bases)[run] = 0;
    return;
  }
  const u32 chunk = group - 1, at = chunk * kJpegChunkBytes + me * kThreadBytes;
  const Bytes bytes = loadBytes(scan, at);
  u32 start = 0, earlierMarkers = 0;
  for (u32 i = me; i < chunk; i += kJpegChunkThreads) {
    const u32 counts = scratchAt(args, scan.chunkCounts)[i];
    start += counts & 0xffff, earlierMarkers += counts >> 16;
  }
  start = sumInGroup<kJpegChunkThreads>(start).total;
  if (__syncthreads_or(earlierMarkers)) earlierMarkers = sumInGroup<kJpegChunkThreads>(earlierMarkers).total;
  const u32 intervals = scan.intervals;
  if (earlierMarkers >= intervals) return;
  const Sums counts = sumInGroup<kJpegChunkThreads>(bytes.counts());
  const u32 before = counts.before & 0xffff, total = counts.total & 0xffff;
  moveBytes(scratchAt(args, scan.stream), start, bytes, before, total);

  JpegInterval* const list = scratchAt<JpegInterval>(args, scan.intervalList);
  u32 interval = earlierMarkers + (counts.before >> 16);
  for (u32 left = bytes.markers; left && interval < intervals; left &= left - 1, interval++) {
    const u32 i = __ffs(left) - 1, marker = global(scan.coded)[at + i];
    list[interval] = {start + before + __popc(bytes.kept & lowBits(i)), marker == kEndOfImage ? kJpegCut : kJpegEarlyMarker, ~0u};
    if (interval + 1 < intervals && marker != kFirstRestartMarker + interval % 8)
      report(args, scan, interval, marker == kStartOfImage || marker == kEndOfImage ? kJpegMissingRestart : kJpegBadRestart);
  }
  // The end of the bytes ends an interval too, and leaves any later ones empty.
  if (at - me * kThreadBytes + kJpegChunkBytes >= scan.codedBytes) {
    const u32 last = earlierMarkers + (counts.total >> 16);
    for (u32 i = last + me; i < intervals; i += kJpegChunkThreads) list[i] = {start + total, kJpegCut, ~0u};
    if (me == 0 && last + 1 < intervals) report(args, scan, last, kJpegMissingRestart);
  }
}
