// The state of a JPEG XR tile while a warp undoes its entropy coding, and reading its bits.
#pragma once
#include "generated/shared.cuh"

// The adaptive codes. The lowpass and the highpass band each have kBandCodes, from kRunLevelCodes on.
enum : u32 {
  kDcCodes = 0,  // luma and chroma
  kQuadrantCode = 2,
  kPatternCode = 3,
  kRunLevelCodes = 4,
  // For luma and then for chroma: a block's first coefficient, those after a zero, and those before any.
  kClassCodes = 3,
  // Then the magnitudes, by context.
  kLevelCodes = 2 * kClassCodes,
  kBandCodes = kLevelCodes + 2,
  kAdaptiveCodes = kRunLevelCodes + 2 * kBandCodes,
};

// So much of each packet is in shared memory. The reserve covers the longest block with its plain bits.
constexpr u32 kBufferWords = 4 * 32, kBufferBits = 32 * kBufferWords, kReserveBits = 1280;
static_assert(kJxrBands * kBufferBits == 1 << kJxrStepFields, "adding a step to a place must not disturb the place");
// Spreads the coefficients of one block over the banks.
constexpr u32 kRowStride = 20;

// In shared memory. Values are unsigned so that they may wrap.
struct alignas(16) Workspace {
  // One channel's highpass coefficients, by coefficient and then by block. Zeros between channels.
  u32 rows[16][kRowStride];
  // The lowpass coefficients of each channel. Zeros between macroblocks.
  u32 lowpass[kJxrTileChannels * 16];
  u32 coded[kJxrBands * kBufferWords];
  // How often each symbol has come since the codes last adapted.
  u32 counts[kAdaptiveCodes * kJxrSymbols];
  JxrTile tile;
};

// A place in a packet, the same in all lanes. Bits come most significant first, with zeros past the end.
struct Bits {
  // Counted from the start of `Workspace::coded`.
  u32 at;
  int end;
  // The coming bits, at least 16 of them. They let a look-up start before the next ones are loaded.
  u32 ahead;

  DEVICE bool overran() const { return int(at) > end; }
};

// What all lanes keep alike from one macroblock to the next. Arrays of two are for luma and chroma.
struct Common {
  Bits packets[kJxrBands];
  // How many bands to read. Damage lowers it.
  u32 bands;
  // These sink while macroblocks have no coded lowpass channel, and while they have all of them.
  int noneBalance, allBalance;
  // Which blocks have run-level codes, here and at the start of the row.
  u32 patterns[kJxrTileChannels], rowStart[kJxrTileChannels];
  // These sink while few blocks are coded, and while most are.
  int sparse[2], dense[2];
};

// What each keeps for itself.
struct Own {
  // Lane n has adaptive code n: its choice, the word at which the steps of that start, and the evidence for a change.
  u32 choice, steps;
  int evidence[2];
  // Lane 2 * band + chroma has that model: how many low bits are stored plainly.
  u32 plainBits;
  int modelState;
  // Lane n has place n of each scan, as its total times 256 plus its coefficient.
  u32 lowpassScan, highpassScans[2];
};

// Both, between two turns. The compiler must see that all lanes load the same `common`, or it guards every branch.
struct Memory {
  Common common;
  Own own[32];
};
static_assert(sizeof(Memory) <= kJxrMemoryWords * sizeof(u32), "");

struct Reader : Common, Own {
  Workspace& shared;
  const JxrTile& tile;
  const JxrTables& tables;
  const u32 lane;
  // The run-level coded coefficients of this macroblock, in the lane of their model.
  u32 coded = 0;
  // A bit for each band in which a run has left its block.
  u32 overflowed = 0;

  DEVICE Reader(Workspace& shared, const JxrTables& tables)
      : shared(shared), tile(shared.tile), tables(tables), lane(threadIdx.x) {}

  DEVICE u32 halvings(u32 channel) const { return channel ? tile.halvings : 0; }

  // The 32 bits from a place on.
  DEVICE u32 window(u32 at) const {
    const u32* const words = (const u32*)((const u8*)shared.coded + (at / 8 & (sizeof shared.coded - sizeof(u32))));
    return __funnelshift_l(words[1], words[0], at);
  }

  // Moves a packet's buffer up to its place.
  DEVICE void fill(Bits& bits) const {
    const u32 number = bits.at / kBufferBits;
    const JxrPacket packet = tile.packets[number];
    const u32 first = (packet.end + bits.at - bits.end) / 32;
    // Each lane brings four words.
    u32 words[4];
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      const u32 word = first + 4 * lane + i;
      const int left = packet.end - 32 * word;
      words[i] = __byte_perm(left > 0 ? __ldcg(global(packet.words) + word) : 0, 0, 0x0123) & __brev(lowBits(left));
    }
    __syncwarp();
    ((uint4*)shared.coded)[32 * number + lane] = make_uint4(words[0], words[1], words[2], words[3]);
    __syncwarp();
    const int end = number * kBufferBits + packet.end - 32 * first;
    bits.at += end - bits.end;
    bits.end = end;
    bits.ahead = window(bits.at);
  }

  // Comes before each block, and before whatever lies between blocks.
  DEVICE void reserve(Bits& bits) const {
    if (bits.at % kBufferBits > kBufferBits - kReserveBits) fill(bits);
  }

  // Up to 16 bits.
  DEVICE void skip(Bits& bits, u32 count) const {
    bits.ahead = window(bits.at) << count;
    bits.at += count;
  }
  DEVICE u32 read(Bits& bits, u32 count) const {
    const u32 value = __funnelshift_l(bits.ahead, 0, count);
    skip(bits, count);
    return value;
  }

  // Any number of bits.
  DEVICE void leap(Bits& bits, u32 count) const {
    bits.at += count;
    bits.ahead = window(bits.at);
  }

  // Reads a prefix code, from a table that has a value and then a length for each pattern of bits.
  template <u32 kPatterns> DEVICE u32 lookUp(Bits& bits, const u16 (&table)[kPatterns]) const {
    const u32 entry = __ldg(table + bits.ahead / u32((1ull << 32) / kPatterns));
    skip(bits, entry >> 8);
    return entry & 255;
  }

  // Runs `read` on the packet that holds a band.
  template <class Read> DEVICE void inPacket(u32 band, Read read) {
    const bool separate = tile.separate;
    Bits bits = packets[kJxrDc];
    if (separate) bits = packets[band];
    reserve(bits);
    read(bits);
    if (separate) packets[band] = bits;
    else packets[kJxrDc] = bits;
  }
};
