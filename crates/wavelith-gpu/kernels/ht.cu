// HT code-blocks (T.814), in the two steps of Naman and Taubman (ICIP 2019).
//
// MEL and VLC are serial, so a thread takes a block and writes 16 bits for each quad of 2x2 samples
// (htQuads). The refinement passes depend only on which samples are significant, so they come next
// (htRefine). With those words known, a prefix sum places every sample's MagSgn bits, and a lane takes a
// quad (htSamples). Each coefficient is written once.
#include "ht_bits.cuh"

namespace {

// A quad's word has the residual u in its high byte, and two bits for each sample, at bits n and n + 4:
//   0 0 insignificant    1 0 significant    0 1 its top bit is known to be 0    1 1 and known to be 1
// Samples 0 to 3 are top left, bottom left, top right, bottom right.
DEVICE u32 significantIn(u32 quad) { return (quad | quad >> 4) & 0xf; }

struct Shape {
  int quadsAcross, rows, pairsAcross;
  u32* pairs;   // the quads' words, row by row
  u32* groups;  // for each 4x4 samples, by column: in the low half SigProp's or MagRef's bit, in the high the sign

  DEVICE Shape(const BlockArgs& args, const Job& job)
      : quadsAcross((job.width + 1) / 2), rows((job.height + 1) / 2), pairsAcross((job.width + 3) / 4),
        pairs(global(args.scratch) + job.state), groups(pairs + (pairsAcross * rows + 3) / 4 * 4) {}
};

constexpr int kPairsPerWord = 8, kWordsAcross = 1024 / 32;

// Decodes one block's MEL and VLC streams, a pair of quads at a time (7.3.4 to 7.3.6).
struct QuadDecoder {
  const HtTables& tables;
  const Shape shape;
  Mel mel;
  BackwardBits vlc;
  u32* bottoms;  // shared, [word][thread]: which samples of the last row are significant
  uint4 held{};  // pairs wait here, to be stored four at once
  int done = 0;

  DEVICE void put(u32 pair) {
    held = make_uint4(held.y, held.z, held.w, pair);
    if (++done % 4 == 0) __stwb((uint4*)(shape.pairs + done - 4), held);
  }

  // An entry has the codeword's length in bits 0-2, u_off in bit 3, rho in bits 4-7 and the quad's low byte above.
  DEVICE u32 quad(bool firstRow, u32 context, u32& bits, u32& used) {
    u32 entry = tables.quads[!firstRow][context << 7 | (bits & 0x7f)];
    if (context == 0 && !mel.event(tables)) entry = 0;
    bits >>= entry & 7, used += entry & 7;
    return entry;
  }

  // `left` is rho of the quad to the left; `above` starts at the column before the quad (equations 1 and 2).
  static DEVICE u32 context(bool firstRow, u32 left, u32 above) {
    if (firstRow) return (left & 1) | left >> 1;
    const u32 paired = above | above >> 1;
    return (paired & 5) | ((left >> 1 | left >> 2) & 2);
  }

  template <bool firstRow> DEVICE void row() {
    u32 left = 0, before = 0, own = firstRow ? 0 : bottoms[0];
    for (int first = 0; first < shape.pairsAcross; first += kPairsPerWord) {
      const int end = min(first + kPairsPerWord, shape.pairsAcross);
      u32* const word = bottoms + first / kPairsPerWord * kBlockThreads;
      const u32 after = firstRow || end == shape.pairsAcross ? 0 : word[kBlockThreads];
      u64 above = u64(after) << 33 | u64(own) << 1 | before >> 31;
      u32 bottom = 0;
      for (int pair = first; pair < end; pair++, above >>= 4) {
        vlc.ensure32();
        u32 bits = vlc.peek(), used = 0;
        const u32 one = quad(firstRow, context(firstRow, left, above), bits, used);
        const bool isWhole = 2 * pair + 1 < shape.quadsAcross;
        const u32 two = isWhole ? quad(firstRow, context(firstRow, one >> 4 & 0xf, u32(above) >> 2), bits, used) : 0;
        left = two >> 4 & 0xf;
        bottom |= ((one >> 5 & 1) | (one >> 6 & 2) | (two >> 3 & 4) | (two >> 4 & 8)) << 4 * (pair - first);

        u32 mode = (one >> 3 & 1) | (two >> 2 & 2);
        if (firstRow && mode == 3) mode += 1 + mel.event(tables);
        // A byte each: the prefixes' length, both suffixes' lengths as nibbles, and each quad's base.
        const u32 entry = tables.residuals[mode << 6 | (bits & 0x3f)];
        const u32 prefixes = entry & 0xff, suffixOne = entry >> 8 & 0xf, suffixTwo = entry >> 12 & 0xf;
        bits >>= prefixes;
        const u32 residuals =
            (entry >> 16) + (bits & lowBits(suffixOne)) + ((bits >> suffixOne & lowBits(suffixTwo)) << 8);
        vlc.skip(used + prefixes + suffixOne + suffixTwo);
        put(__byte_perm(__byte_perm(one, two, 0x51), residuals, 0x5140));
      }
      *word = bottom, before = own, own = after;
    }
  }

  DEVICE void decode() {
    row<true>();
    for (int y = 1; y < shape.rows; y++) row<false>();
    while (done % 4) put(0);
  }
};

// Which of 4x4 samples the cleanup pass made significant, four bits for each column.
DEVICE u32 cleanupSignificance(const Shape& shape, int stripe, int column) {
  u32 significant = 0;
  for (int half = 0; half < 2; half++) {
    const int row = 2 * stripe + half;
    const u32 pair = row < shape.rows && column < shape.pairsAcross ? shape.pairs[row * shape.pairsAcross + column] : 0;
    const u32 rho = significantIn(pair) | significantIn(pair >> 16) << 8;
    significant |= ((rho & 0x303) | (rho & 0xc0c) << 2) << 2 * half;
  }
  return significant;
}

// The SigProp and MagRef passes of one block (7.4, 7.5).
struct Refiner {
  const Job& job;
  const Shape shape;
  ForwardBits sigProp;
  BackwardBits magRef;

  DEVICE u32 inside(int stripe, int column) const {
    return lowBits(4 * clamp(job.width - 4 * column, 0, 4)) & lowBits(clamp(job.height - 4 * stripe, 0, 4)) * 0x1111;
  }
  DEVICE u32 cleanup(int stripe, int column) const {
    return cleanupSignificance(shape, stripe, column) & inside(stripe, column);
  }

  // The samples of a group that have a significant one in their own column, in their row or next to it.
  DEVICE u32 nearInColumn(int stripe, int column, u32 own) const {
    if (column >= shape.pairsAcross) return 0;
    const u32 above =
        stripe ? cleanup(stripe - 1, column) | shape.groups[(stripe - 1) * shape.pairsAcross + column] : 0;
    const u32 below = job.style & kCausal ? 0 : cleanup(stripe + 1, column);
    return spread(own) | (above & 0x8888) >> 3 | (below & 0x1111) << 3;
  }
  static DEVICE u32 spread(u32 samples) { return samples | (samples & 0x7777) << 1 | (samples & 0xeeee) >> 1; }

  // One bit from `bits` for each of `samples`, put in its place.
  static DEVICE u32 deposit(u32 samples, BitBuffer& bits) {
    u32 result = 0, word = bits.peek();
    bits.skip(__popc(samples));
    for (; samples; samples &= samples - 1, word >>= 1) result |= word & 1 ? samples & -samples : 0;
    return result;
  }

  DEVICE void stripe(int stripe) {
    u32 own = cleanup(stripe, 0), before = 0, near = nearInColumn(stripe, 0, own);
    for (int column = 0; column < shape.pairsAcross; column++) {
      const u32 next = cleanup(stripe, column + 1), after = nearInColumn(stripe, column + 1, next);
      const u32 open = inside(stripe, column) & ~own;
      u32 todo = (near | near << 4 | near >> 4 | before >> 12 | after << 12) & open, fresh = 0;
      sigProp.ensure32();
      while (todo) {
        const u32 sample = todo & -todo, rows = spread(sample);
        if (sigProp.peek() & 1) fresh |= sample, todo |= (rows | rows << 4) & open & -sample;
        todo ^= sample, sigProp.skip(1);
      }
      u32 word = fresh | deposit(fresh, sigProp) << 16;
      if (job.passes > 2) magRef.ensure32(), word |= deposit(own, magRef);
      shape.groups[stripe * shape.pairsAcross + column] = word;
      before = near | spread(fresh), near = after, own = next;
    }
  }
};

constexpr int kRingWordsPerLane = 8;
constexpr int kExponentsAcross = 1024 + 16;

// The lanes that share one block.
struct Team {
  u32 size, member;

  // The sum of `value` over the members before this one; `total` gets it over all.
  DEVICE u32 sumBefore(u32 value, u32& total) const {
    u32 sum = value;
#pragma unroll
    for (u32 distance = 1; distance < kWarpSize; distance *= 2) {
      const u32 other = __shfl_up_sync(kAllLanes, sum, distance);
      if (member >= distance) sum += other;
    }
    total = __shfl_sync(kAllLanes, sum, size - 1, size);
    return sum - value;
  }
};

// A block's MagSgn bits without their stuffing, in a ring in shared memory, filled as they are needed.
struct MagSgn {
  const Team team;
  u32* ring;
  const u8* bytes;
  u32 len, at = 0, filled = 0;

  DEVICE u32& word(u32 index) const { return ring[index & (kRingWordsPerLane * team.size - 1)]; }
  DEVICE u32 from(u32 bit) const { return __funnelshift_r(word(bit / 32), word(bit / 32 + 1), bit); }

  DEVICE void fillTo(u32 needed) {
    while (__any_sync(kAllLanes, filled < needed)) {
      const bool hungry = filled < needed;
      const ForwardWord own(bytes, len, at + 4 * team.member, ~0u);
      u32 total;
      const u32 start = filled + team.sumBefore(own.count, total);
      if (hungry) word(filled / 32 + 1 + team.member) = 0;
      __syncwarp();
      if (hungry) {
        atomicOr(&word(start / 32), own.bits << start % 32);
        atomicOr(&word(start / 32 + 1), __funnelshift_l(own.bits, 0, start));
        filled += total, at += 4 * team.size;
      }
      __syncwarp();
    }
  }
};

DEVICE void storePair(u32* to, bool aligned, int columns, u32 left, u32 right) {
  if (aligned && columns > 1) return __stwb((uint2*)to, make_uint2(left, right));
  if (columns > 0) to[0] = left;
  if (columns > 1) to[1] = right;
}

DEVICE void storeQuad(const BlockArgs& args, const Job& job, int row, int quad, const u32 (&values)[4]) {
  u32* const to = global(args.scratch) + job.out + u64(2 * row) * job.pitch + 2 * quad;
  const int columns = job.width - 2 * quad;
  if (2 * row < job.height) storePair(to, job.out % 2 == 0, columns, values[0], values[2]);
  if (2 * row + 1 < job.height) storePair(to + job.pitch, job.out % 2 == 0, columns, values[1], values[3]);
}

// This thread's block, if it has one. With few blocks, few lanes of each warp work, so they diverge less.
DEVICE const Job* ownJob(const BlockArgs& args) {
  const u32 lane = threadIdx.x % kWarpSize,
            index = (blockIdx.x * kBlockThreads + threadIdx.x) / kWarpSize * args.lanes + lane;
  return lane < args.lanes && index < args.count ? global(global(args.order)[index]) : nullptr;
}

}  // namespace

KERNEL __launch_bounds__(kBlockThreads) htQuads(BlockArgs args) {
  __shared__ __align__(16) HtTables tables;
  __shared__ u32 bottoms[kWordsAcross][kBlockThreads];
  loadShared(tables, (const HtTables*)args.lookup);
  const Job* const own = ownJob(args);
  if (!own) return;
  const Job& job = *own;
  const Segments segments(job);
  if (!segments.valid) return;
  // VLC starts in the top half of the last byte but one.
  const u8* const shared = segments.cleanup + segments.cleanupLen - 2;
  const u32 suffixLen = segments.cleanupLen - segments.prefixLen, nibble = *shared >> 4,
            width = (nibble & 7) == 7 ? 3 : 4;
  BackwardBits vlc(shared, suffixLen - 2, *shared | 0xf);
  vlc.append(nibble & lowBits(width), width);
  QuadDecoder{tables, Shape(args, job), Mel(segments.cleanup + segments.prefixLen, suffixLen), vlc,
              &bottoms[0][threadIdx.x]}
      .decode();
}

KERNEL __launch_bounds__(kBlockThreads) htRefine(BlockArgs args) {
  const Job* const own = ownJob(args);
  if (!own) return;
  const Job job = *own;
  const Segments segments(job);
  if (!segments.valid) return;
  const u8* const bytes = segments.refinement;
  const u32 len = segments.refinementLen;
  Refiner refiner{job, Shape(args, job), ForwardBits(bytes, len), BackwardBits(bytes + len, len, 0xff)};
  for (int stripe = 0; 4 * stripe < job.height; stripe++) refiner.stripe(stripe);
}

// A team of `extent` lanes takes a block, so narrow blocks share a warp. One wider than 64 takes several
// turns for each row of quads.
KERNEL __launch_bounds__(kBlockThreads) htSamples(BlockArgs args) {
  constexpr int kWarps = kBlockThreads / kWarpSize;
  __shared__ u32 rings[kWarps][kRingWordsPerLane * kWarpSize];
  // The exponents of the bottom samples of the last two rows of quads, from column -1.
  __shared__ __align__(4) u8 exponents[kWarps][2][kExponentsAcross];
  const u32 local = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize, index = blockIdx.x * kWarps + local;
  if (index >= args.count) return;
  const Warp warp = global(args.warps)[index];
  const Team team{warp.extent, lane & (warp.extent - 1u)};
  const u32 firstLane = lane - team.member, slot = firstLane / team.size;
  Job job = *global(global(args.order)[warp.first + min(slot, warp.count - 1u)]);
  if (slot >= warp.count) job.passes = job.height = 0, job.len = 0;
  const Shape shape(args, job);
  const Segments segments(job);
  const Dequantiser dequantise(job);

  MagSgn magSgn{team, rings[local] + kRingWordsPerLane * firstLane, segments.cleanup, segments.prefixLen};
  u8 *above = exponents[local][0] + 4 * firstLane, *below = above + kExponentsAcross;
  const int across = team.size == kWarpSize ? (shape.quadsAcross + kWarpSize - 1) / kWarpSize * kWarpSize : team.size;
  for (int i = team.member; i <= across; i += team.size) ((u16*)above)[i] = ((u16*)below)[i] = 0;
  if (team.member == 0) magSgn.word(0) = 0;
  __syncwarp();

  const u32 plane = job.planes - 1, maxBits = min(job.maxPlanes - job.planes + 2, 31);
  bool damaged = job.passes && !segments.valid;
  u32 used = 0;
  for (int row = 0; __any_sync(kAllLanes, row < shape.rows); row++) {
    for (int quad = team.member; quad < across; quad += team.size) {
      const bool exists = segments.valid && row < shape.rows && quad < shape.quadsAcross;
      const u32 word = exists ? ((const u16*)shape.pairs)[2 * row * shape.pairsAcross + quad] : 0;
      const u32 significant = significantIn(word), known = word >> 4 & 0xf, knownOne = word & known;
      u32 magnitudes[4] = {}, signs[4] = {}, exponent[4] = {};
      if (__any_sync(kAllLanes, significant)) {
        // Equations 5 and 6 predict the bits of a quad with several significant samples from those above.
        const u8* const neighbours = above + 2 * quad;
        const int most = max(max(int(neighbours[0]), int(neighbours[1])), max(int(neighbours[2]), int(neighbours[3])));
        u32 bits = (word >> 8) + (significant & (significant - 1) ? max(most - 1, 1) : 1);
        if (bits > maxBits) damaged |= significant != 0, bits = maxBits;
        u32 total;
        u32 at = used + team.sumBefore(bits * __popc(significant) - __popc(known), total);
        used += total;
        magSgn.fillTo(used);
#pragma unroll
        for (int n = 0; n < 4; n++) {
          if (!(significant >> n & 1)) continue;
          const u32 width = bits - (known >> n & 1);
          const u32 value = (magSgn.from(at) & lowBits(width)) | __funnelshift_lc(0, knownOne >> n & 1, width);
          at += width, signs[n] = value & 1, exponent[n] = 32 - __clz(value | 1),
                       magnitudes[n] = ((value | 1) + 2) << plane;
        }
      }
      below[2 * quad + 1] = exponent[1], below[2 * quad + 2] = exponent[3];
      if (job.passes > 1 && exists) {
        const u32 group = shape.groups[row / 2 * shape.pairsAcross + quad / 2] >> (quad % 2 * 8 + row % 2 * 2);
#pragma unroll
        for (int n = 0; n < 4; n++) {
          const u32 place = n / 2 * 4 + n % 2, bit = group >> place & 1;
          if (!(significant >> n & 1)) magnitudes[n] = 3 * bit << (plane - 1), signs[n] = group >> (16 + place) & 1;
          else if (job.passes > 2) magnitudes[n] += (2 * bit - 1) << (plane - 1);
        }
      }
#pragma unroll
      for (int n = 0; n < 4; n++) magnitudes[n] = dequantise(magnitudes[n], signs[n]);
      storeQuad(args, job, row, quad, magnitudes);
      __syncwarp();
    }
    u8* const written = below;
    below = above, above = written;
  }

  if (__ballot_sync(kAllLanes, damaged) >> firstLane & lowBits(team.size)) {
    if (team.member == 0) reportDamage(args, job, kBadHtBlock);
    for (int row = 0; row < shape.rows; row++)
      for (int quad = team.member; quad < across; quad += team.size) storeQuad(args, job, row, quad, {});
  }
}
