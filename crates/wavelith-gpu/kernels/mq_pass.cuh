// One coding pass of a Part 1 block (T.800 annex D), in two forms.
//   Rounds: a block per lane. The warp repeats one fixed round, in which each lane takes a few predicated
//           steps in its own cell and moves on if that is done. Lanes meet again only when a pass ends.
//   Solo:   a block per warp, so branches are cheap and nothing waits.
#pragma once
#include "mq_cell.cuh"
#include "mq_coder.cuh"

namespace {

enum PassKind { kSignificance, kRefinement, kCleanup };

constexpr int kStepsPerRound = 4;
constexpr int kRefillEarly = 4;  // bits; makes it rarer that a lane runs dry within a round

template <bool solo> DEVICE bool anyLane(bool p) { return solo ? p : __any_sync(kAllLanes, p); }

// What a lane keeps from pass to pass.
template <bool solo> struct Lane : BlockState {
  Mq mq;
  u32* contexts;  // shared, [context][lane], so each lane has a bank to itself
  int width, height, tableStart;
  u32 seesBelow;               // 0 in vertically causal blocks, else 1
  u32 alone, beside, again;  // refinement's contexts, in registers

  DEVICE explicit Lane(const BlockState& state) : BlockState(state) {}
  DEVICE u32& context(u32 index) const { return contexts[index * (solo ? 1 : kWarpSize)]; }
};

// A raw pass is one that bypasses the arithmetic coder.
template <PassKind kind, bool solo, bool raw = false> struct Pass {
  // A step is two decisions, with two uniform ones between them after a run; the last needs no spare bits.
  static constexpr int kStepBits = Mq::kMaxShift + (kind == kCleanup ? 2 * Mq::kUniformShift : 0);
  static constexpr int kStepSamples = kind == kRefinement ? 2 : 1;
  const MqFactors& factors;
  Lane<solo>& lane;
  const bool startsPlane;  // this pass is the first to write the plane's words
  Mq& mq = lane.mq;
  int at = -lane.stride;  // the current cell: at first an empty one before the block, to save a special case
  const u32 lastStripeRows = (0xf0 >> ((lane.height - 1) % 4 + 1) & 0xf) * kBottomRow;
  const int lastCellBits = 4 * lane.width - 32 * (lane.across - 1);
  int bitsToEdge = lastCellBits;  // 4 per column from this cell's start to the block's right edge
  Cell own{}, right{};
  Window sig{}, neg{}, edgeSig{}, edgeNeg{};
  u32 todo = 0, visited = 0;  // the samples left to decode in this cell, and those done
  u32 open = 0, runs = 0;     // the samples that may join todo, and the tops of the run-length columns
  // Refinement reverses its masks, because the lowest bit is cheaper to isolate than the highest.
  u32 useAlone = 0, useBeside = 0, useAgain = 0, ones = 0, newInPlane = 0;

  DEVICE Decision decideIf(bool go, u32 word) { return raw ? mq.rawBit(go) : mq.decide(go ? word : 0); }

  // Significance and sign of the next sample, or nothing unless `go`.
  DEVICE void sampleStep(bool go) {
    const int bit = topBit(todo);
    u32 sample = __funnelshift_lc(0, 1, bit);
    const u32 fromEdge = replicateByte(factors.edgeByRow, bit);
    const u32 around = blend(fromEdge, edgeSig.from(bit), sig.from(bit));
    const u32 signs = blend(fromEdge, edgeNeg.from(bit), neg.from(bit));
    const u32 signIndex = (signs & kCross) * factors.two + (around & kCross);
    const bool run = kind == kCleanup && (runs & sample);
    const u32 context = tables.significance[lane.tableStart | (around & kNeighbourhood)];
    // Every load comes before the first decision, to keep it off the chain from one decision to the next.
    u32& slot = lane.context(run ? kRunContext : context);
    u32& signSlot = lane.context(tables.signContext[signIndex]);
    const u32 word = slot, signWord = signSlot, flip = raw ? 0 : tables.signFlip[signIndex];
    u32 woken = tables.woken[kind == kCleanup][1 + bit];
    addProductIf(go, todo, sample, factors.minusOne);
    if (kind == kSignificance) addProductIf(go, visited, sample, factors.one);

    const Decision hit = decideIf(go, word);
    if (hit.adapts) slot = hit.successor;
    if (solo && !hit.bit) return;
    if (run && hit.bit) {  // Rounds' only branch in a step; all four rows have the same sign context
      sample >>= 2 * mq.decide(kUniformWord).bit;
      sample >>= mq.decide(kUniformWord).bit;
      woken &= sample - 1;
    }
    if (hit.bit) todo |= woken & open, runs &= ~woken;
    sig.setIf(hit.bit, sample, factors);
    const Decision sign = decideIf(hit.bit, signWord);
    if (sign.adapts) signSlot = sign.successor;
    neg.setIf(hit.bit && sign.bit != (flip != 0), sample, factors);
  }

  // Refines `sample` with `word` and returns the word that the context has afterwards.
  DEVICE u32 refine(u32 sample, u32 word) {
    const Decision decision = raw ? mq.rawBit(sample) : mq.decide(word);
    addProductIf(true, todo, sample, factors.minusOne);
    addProductIf(decision.bit, ones, sample, factors.one);
    return decision.adapts ? decision.successor : word;
  }

  // Two refinements, or none unless `go`. A sample of 0 matches no mask and so gets the context word 0.
  DEVICE void refinementStep(bool go) {
    const u32 negate = solo ? ~0u : go ? factors.minusOne : 0;
#pragma unroll
    for (int i = 0; i < kStepSamples; i++) {
      const u32 sample = todo & todo * negate;
      const bool alone = useAlone & sample, beside = useBeside & sample, again = useAgain & sample;
      u32 word = alone ? lane.alone : 0;
      setProductIf(beside, word, lane.beside, factors.one);
      setProductIf(again, word, lane.again, factors.one);
      const u32 change = refine(sample, word) - word;
      if (raw) continue;
      addProductIf(again, lane.again, change, factors.one);
      addProductIf(beside, lane.beside, change, factors.one);
      addProductIf(alone, lane.alone, change, factors.one);
    }
  }

  DEVICE void takeSteps() {
    auto ready = [&] { return todo && mq.spare >= kStepBits; };
    if (solo) {
      if (kind == kRefinement && !(todo & ~useAgain))  // common in low planes: no context to choose
#pragma unroll 1
        while (ready()) {
          lane.again = refine(todo & -todo, lane.again);
          const u32 second = todo & -todo, word = refine(second, second ? lane.again : 0);
          if (second) lane.again = word;
        }
#pragma unroll 1
      while (ready()) kind == kRefinement ? refinementStep(true) : sampleStep(true);
    } else if (anyLane<solo>(todo)) {
#pragma unroll
      for (int i = 0; i < kStepsPerRound; i++)
        kind == kRefinement ? refinementStep(mq.spare >= kStepBits) : sampleStep(ready());
    }
  }

  // Stores the finished cell and returns it, for use as the next one's left neighbour.
  DEVICE Cell leaveCell() {
    Cell done = own;
    if (kind == kRefinement && at >= 0) lane.planes[at] = __brev(ones) | newInPlane;
    if (kind == kRefinement) return done;
    done.sig = sig.from(kCentre), done.neg = neg.from(kCentre);
    const u32 fresh = done.sig ^ own.sig;
    if (fresh) lane.samples[at] = make_uint2(done.sig, done.neg);
    if (kind == kSignificance && at >= 0) lane.history[at].x = visited;
    if (startsPlane && at >= 0) lane.planes[at] = fresh;
    else if (kind == kCleanup && fresh) atomicOr(lane.planes + at, fresh);  // unlike |=, waits for no load
    return done;
  }

  DEVICE void enterCell(Cell left, const Cell& ahead, uint2 history, int end) {
    at += lane.stride;
    if (bitsToEdge == lastCellBits) bitsToEdge = 4 * lane.width, left = {};
    else bitsToEdge -= 32;
    own = right, right = ahead;
    const u32 inside = opaque(int(bitsToEdge != lastCellBits));  // zeros beyond the stripe's end
    const Cell next{right.sig * inside, right.neg * inside, right.edgeSig * inside, right.edgeNeg * inside};
    const u32 near = nearSignificant(left, own, next);
    if (kind == kRefinement) {
      const u32 older = own.sig & ~history.x;
      if (older != history.y) lane.history[at].y = older;
      todo = __brev(older), ones = 0, newInPlane = own.sig & history.x;
      useAgain = __brev(history.y), useBeside = __brev(near & ~history.y), useAlone = ~useAgain & ~useBeside;
      return;
    }
    open = ~own.sig & ~__funnelshift_rc(~0u, 0, max(bitsToEdge, 0));
    if (at >= (lane.cells - lane.across) * lane.stride) open &= lastStripeRows;
    if (at >= end) open = 0;
    if (kind == kSignificance) {
      todo = near & open, visited = 0;
    } else {
      open &= ~history.x;
      const u32 quiet = open & ~near, pairs = quiet & quiet << 1;
      runs = pairs & pairs << 2 & kTopRow;
      todo = open - (runs >> 3) * 7;  // a run column is one candidate, its top sample
      const u32 runWord = lane.context(kRunContext);
      if (runs == kTopRow && mq.skipEightZeros(runWord)) todo = 0;
    }
    sig = Window::of(left.sig, own.sig, next.sig);
    neg = Window::of(left.neg, own.neg, next.neg);
    edgeSig = Window::ofEdges(left.edgeSig, own.edgeSig, next.edgeSig);
    edgeNeg = Window::ofEdges(left.edgeNeg, own.edgeNeg, next.edgeNeg);
  }

  DEVICE uint2 visible(uint2 below) const { return make_uint2(below.x * lane.seesBelow, below.y * lane.seesBelow); }

  // Lanes that are not `live` only take part in the votes.
  DEVICE void run(bool live) {
    const int end = live ? lane.cells * lane.stride : at, stripe = lane.across * lane.stride;
    if (live) right = Cell::of(lane.samples[0], {}, visible(lane.samples[stripe]));
    while (anyLane<solo>(at < end)) {
      // A lane that may finish its cell loads now what it needs then, and the steps hide the wait. A load
      // kept for a later round would stall at once, on the move that the compiler adds to carry it there.
      const bool mayFinish = at < end && (solo || __popc(todo) <= kStepsPerRound * kStepSamples);
      const int ahead = at + 2 * lane.stride;
      auto load = [&](const uint2* array, int i) { return loadIf(mayFinish, array + opaque(i)); };
      const uint2 cell = load(lane.samples, ahead), above = load(lane.samples, ahead - stripe);
      const uint2 below = load(lane.samples, ahead + stripe);
      const uint2 history = kind == kSignificance ? uint2{} : load(lane.history, at + lane.stride);
      // All lanes refill when one must: it costs the warp the same, and puts off the next refill.
      if (anyLane<solo>(mq.spare < kStepBits + kRefillEarly && at < end)) mq.refill(raw);
      takeSteps();
      if (mayFinish && !todo) enterCell(leaveCell(), Cell::of(cell, above, visible(below)), history, end);
    }
  }
};

}  // namespace
