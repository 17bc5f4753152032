// JPEG XR from the packets of a tile to staged macroblocks: the twin of `wavelith_jxr::TileReader`.
//
// A tile is serial, so it has one warp, and only many tiles fill the device. All lanes follow the codes together, with
// that state in registers. What comes in sixteens has a lane for each: places, coefficients, codes and models.
// Nobody knows beforehand how large the coefficients are, so a macroblock has all its rows, at 32 bits.
#include "jxr_highpass.cuh"

namespace {

constexpr u32 kUnitWords = sizeof(JxrUnit) / sizeof(u32), kChannelWords = 15 * 16;

DEVICE void start(Reader& r) {
  (Common&)r = Common{}, (Own&)r = Own{};
#pragma unroll
  for (u32 band = 0; band < kJxrBands; band++) {
    r.packets[band].at = band * kBufferBits;
    r.packets[band].end = band * kBufferBits + r.tile.packets[band].end - r.tile.packets[band].start;
  }
  r.bands = r.tile.bands;
  r.noneBalance = r.allBalance = kJxrLowpassBalance;
  r.sparse[0] = r.sparse[1] = -kJxrPatternBalance, r.dense[0] = r.dense[1] = kJxrPatternBalance;
  // The first macroblock of a tile is predicted from a coded block.
  r.rowStart[0] = r.rowStart[1] = r.rowStart[2] = 0xffff;
  r.choice = familyOf(r).firstChoice;
  r.plainBits = r.tile.plainBits[min(r.lane / 2, kJxrHighpass)];
  r.lowpassScan = r.highpassScans[0] = r.tables.scans[0][r.lane % 16];
  r.highpassScans[1] = r.tables.scans[1][r.lane % 16];
  // With no symbol counted, this only finds the steps.
  adapt(r);
}

// Lets the scans forget their totals.
DEVICE void forget(Reader& r) {
  const u32 total = __ldg(&r.tables.scans[0][r.lane % 16]);
  r.lowpassScan = blend(255, r.lowpassScan, total);
  r.highpassScans[0] = blend(255, r.highpassScans[0], total);
  r.highpassScans[1] = blend(255, r.highpassScans[1], total);
}

// Reads the macroblock at (x, y) of the tile, and stores its highpass at `rows` unless that is null. Returns a bit for
// each channel that has some.
DEVICE u32 readMacroblock(Reader& r, const Neighbours& near, u32 x, u32 y, Lowpass& lowpass, u32* rows) {
  r.inPacket(kJxrDc, [&](Bits& bits) { readDc(r, bits); });
  if (r.bands > kJxrLowpass) r.inPacket(kJxrLowpass, [&](Bits& bits) { readLowpass(r, bits); });
  predictLowpass(r, near, x, y, lowpass);
  u32 filled = 0;
  if (r.bands > kJxrHighpass) r.inPacket(kJxrHighpass, [&](Bits& bits) {
    readPatterns(r, bits, x, y);
    const Direction direction = highpassDirection(r, lowpass);
    u32 scan = direction == kAbove ? r.highpassScans[1] : r.highpassScans[0];
#pragma unroll 1
    for (u32 channel = 0; channel < r.tile.channels; channel++) {
      if (!readChannel(r, bits, channel, scan)) continue;
      stageChannel(r, direction, rows ? rows + channel * kChannelWords : nullptr);
      filled |= 1 << channel;
    }
    if (direction == kAbove) r.highpassScans[1] = scan;
    else r.highpassScans[0] = scan;
  });
  __syncwarp();
  updateModels(r);
  return rows ? filled : 0;
}

// Reports the first band that is damaged. A lenient tile goes on without its packet and the later ones.
DEVICE void check(Reader& r, u32* status) {
  u32 overran = 0;
#pragma unroll
  for (u32 band = 0; band < kJxrBands; band++) overran |= r.packets[band].overran() << band;
  const u32 damaged = (overran | r.overflowed) & lowBits(r.bands);
  if (!damaged) return;
  const u32 packet = r.tile.separate ? __ffs(damaged) - 1 : kJxrDc;
  const u32 cause = (overran & r.tile.lastPackets) >> packet & 1 ? kJxrCut : kJxrDamaged;
  if (r.lane == 0) atomicMax(status + r.tile.image, r.tile.verdict | cause);
  r.bands = r.tile.verdict & kFatal ? 0 : packet;
}

// `read` is how many bands there were before the macroblock's own damage.
DEVICE void stageUnits(const Reader& r, JxrUnit* units, const Lowpass& lowpass, u32 read, u32 filled, u32 edges) {
  const JxrTile& tile = r.tile;
  const u32 band = r.lane ? kJxrLowpass : kJxrDc;
#pragma unroll
  for (u32 channel = 0; channel < kJxrTileChannels; channel++)
    if (channel < tile.channels && r.lane < 16)
      units[channel].lowpass[r.lane] = r.bands > band ? lowpass[channel] * tile.steps[band][channel] : 0;
  if (r.lane >= tile.channels) return;
  JxrUnit& unit = units[r.lane];
  unit.step = tile.steps[kJxrHighpass][r.lane];
  unit.leakLimit = read > kJxrHighpass ? tile.leakLimits[r.lane] : read ? 0x7fffffff : 0;
  unit.start = tile.channels * kUnitWords + r.lane * kChannelWords;
  unit.rows = r.bands > kJxrHighpass && filled >> r.lane & 1 ? 0xfffe : 0;
  unit.width = sizeof(u32);
  unit.edges = edges;
}

DEVICE void readRow(Reader& r, const JxrTileArgs& args, u32 y) {
  const JxrTile& tile = r.tile;
  u32* const scratch = global(args.scratch);
  // In the area. These wrap for macroblocks before it.
  const u32 row = tile.corner[1] + y, firstColumn = tile.corner[0];
  u32* const ring = scratch + tile.ring + u64(row % tile.ringRows) * tile.areaColumns * tile.macroblockWords;
  Neighbours near = {};
  for (u32 x = 0; x < tile.columns; x++) {
    const u32 column = firstColumn + x, read = r.bands;
    const bool isWanted = int(row) >= 0 && column < tile.areaColumns;
    u32* const staged = isWanted ? ring + u64(column) * tile.macroblockWords : nullptr;
    Lowpass lowpass = {};
    u32 filled = 0;
    if (read) {
      // The latest macroblock of this column.
      u32* const latest = scratch + tile.latest + x * kJxrTileChannels * 16 + r.lane % 16;
#pragma unroll
      for (u32 channel = 0; channel < kJxrTileChannels; channel++) {
        near.corner[channel] = near.above[channel];
        near.above[channel] = y ? __ldcg(latest + 16 * channel) : 0;
      }
      if (x % kJxrPeriod == 0) forget(r);
      const bool keepsRows = isWanted && tile.macroblockWords > tile.channels * kUnitWords;
      filled = readMacroblock(r, near, x, y, lowpass, keepsRows ? staged + tile.channels * kUnitWords : nullptr);
#pragma unroll
      for (u32 channel = 0; channel < kJxrTileChannels; channel++) {
        near.left[channel] = lowpass[channel];
        if (r.lane < 16) latest[16 * channel] = lowpass[channel];
      }
      check(r, global(args.status));
      if (x % kJxrPeriod == 0 || x + 1 == tile.columns) adapt(r);
    }
    if (!isWanted) continue;
    stageUnits(r, (JxrUnit*)staged, lowpass, read, filled, tile.edges & ((x == 0) | (y == 0) << 1));
    if (r.lane == 0) ((u32**)(scratch + tile.index))[u64(row) * tile.areaColumns + column] = staged;
  }
}

}  // namespace

KERNEL __launch_bounds__(32, 16) jxrTiles(JxrTileArgs args) {
  __shared__ Workspace shared;
  for (u32 word = threadIdx.x; word < sizeof shared / sizeof(u32); word += 32) ((u32*)&shared)[word] = 0;
  __syncwarp();
  for (u32 word = threadIdx.x; word < sizeof(JxrTile) / sizeof(u32); word += 32)
    ((u32*)&shared.tile)[word] = ((const u32*)(global(args.tiles) + blockIdx.x))[word];
  __syncwarp();

  // A turn ends with a row, where the codes have just adapted and shared memory holds nothing that is still needed.
  Reader r(shared, *global(args.tables));
  const JxrTile& tile = shared.tile;
  Memory& saved = *(Memory*)(global(args.scratch) + tile.memory);
  const u32 turn = args.turn;
  if (turn == 0) start(r);
  else (Common&)r = saved.common, (Own&)r = saved.own[r.lane];
#pragma unroll
  for (u32 band = 0; band < kJxrBands; band++) r.fill(r.packets[band]);
  const u32 end = min(tile.leadRows + (turn + 1) * tile.turnRows, tile.rows);
  for (u32 y = turn ? tile.leadRows + turn * tile.turnRows : 0; y < end; y++) readRow(r, args, y);
  saved.own[r.lane] = r;
  if (r.lane == 0) saved.common = r;
}
