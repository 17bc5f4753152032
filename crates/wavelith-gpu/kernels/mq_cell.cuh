// The bit masks that hold a Part 1 block's state, and where they lie in scratch memory.
//
// A cell is 8 columns x 4 rows in one word, in scan order: sample (column, row) is bit 31 - 4 * column -
// row. So one shift lines up a sample's neighbourhood, which is a table index as it stands:
//   10  6  2
//    9  5  1      5 is the sample itself
//    8  4  0
#pragma once
#include "block.cuh"

namespace {

constexpr u32 kTopRow = 0x88888888, kBottomRow = 0x11111111;
constexpr u32 kCentre = 5, kNeighbourhood = 0x777, kCross = 0x252;

// A cell's word at bits 36-5 of 64, between those of the cells to its left and right. Shifted down by a
// sample's bit number, it holds that sample's neighbourhood.
struct Window {
  u32 low, high;
  static DEVICE Window of(u32 left, u32 own, u32 right, int shift = kCentre) {
    return {__funnelshift_l(right, own, shift), __funnelshift_l(own, left, shift)};
  }
  // Puts the row above one bit over each top sample, and the row below one bit under each bottom sample.
  static DEVICE Window ofEdges(u32 left, u32 own, u32 right) {
    const Window above = of(left, own, right, kCentre + 4), below = of(left, own, right, kCentre - 4);
    return {blend(kBottomRow << 1, above.low, below.low), blend(kBottomRow << 1, above.high, below.high)};
  }
  DEVICE u32 from(int bit) const { return __funnelshift_r(low, high, bit); }
  DEVICE void setIf(bool p, u32 sample, const MqFactors& factors) {
    addProductIf(p, low, sample, factors.toWindow);
    addProductIf(p, high, sample >> (32 - kCentre), factors.one);
  }
};

// An edge word holds the bottom row of the cell above and the top row of the cell below, each in its place.
struct Cell {
  u32 sig, neg, edgeSig, edgeNeg;  // significant, negative
  static DEVICE Cell of(uint2 own, uint2 above, uint2 below) {
    return {own.x, own.y, blend(kBottomRow, above.x, below.x), blend(kBottomRow, above.y, below.y)};
  }
};

// The samples of `own` that have a significant neighbour.
DEVICE u32 nearSignificant(const Cell& left, const Cell& own, const Cell& right) {
  auto sideways = [](u32 l, u32 o, u32 r) { return __funnelshift_l(r, o, 4) | __funnelshift_r(o, l, 4); };
  const u32 beside = sideways(left.sig, own.sig, right.sig), rows = beside | own.sig;
  const u32 edges = own.edgeSig | sideways(left.edgeSig, own.edgeSig, right.edgeSig);
  return beside | blend(kTopRow, edges << 3, rows >> 1) | blend(kBottomRow, edges >> 3, rows << 1);
}

// One block's arrays. The blocks of a warp interleave their cells, so lanes that keep pace share sectors.
struct BlockState {
  int stride, across, cells, planeStride;
  uint2* samples;  // x: significant, y: negative; with a stripe of zeros above and below
  uint2* history;  // x: visited by this plane's significance pass, y: refined before
  u32* planes;     // a word for each cell and coded plane

  DEVICE BlockState(const BlockArgs& args, const Warp& warp, u32 lane, const Job& job)
      : stride(warp.count),
        across(max((job.width + 7) / 8, int(kMinCellsAcross))),
        cells(across * ((job.height + 3) / 4)),
        planeStride(warp.extent * warp.count) {
    uint2* const base = (uint2*)(global(args.scratch) + warp.state);
    samples = base + across * stride + lane, history = base + planeStride + lane;
    planes = (u32*)(base + 2 * planeStride) + lane;
  }
};

}  // namespace
