// The lifting steps of JPEG XR's inverse core transform and overlap filters, on blocks in raster
// order. They do the arithmetic of wavelith-jxr's cpu/lifting.rs.
#pragma once
#include "portable.cuh"

// An integer that wraps.
struct Value {
  int bits;
  Value() = default;
  DEVICE Value(int from) : bits(from) {}
};
DEVICE Value operator+(Value a, Value b) { return int(u32(a.bits) + u32(b.bits)); }
DEVICE Value operator-(Value a, Value b) { return int(u32(a.bits) - u32(b.bits)); }
DEVICE Value operator*(Value a, Value b) { return int(u32(a.bits) * u32(b.bits)); }
DEVICE Value operator-(Value a) { return 0 - a; }
DEVICE Value operator>>(Value a, u32 shift) { return a.bits >> shift; }
DEVICE Value operator<<(Value a, u32 shift) { return int(u32(a.bits) << shift); }
DEVICE void operator+=(Value& a, Value b) { a = a + b; }
DEVICE void operator-=(Value& a, Value b) { a = a - b; }

typedef Value Block[16];

DEVICE Value thrice(Value value, int round, u32 shift) { return (value * 3 + round) >> shift; }
DEVICE Value halfUp(Value value) { return (value + 1) >> 1; }

DEVICE void hadamard(Value& a, Value& b, Value& c, Value& d, int round = 0) {
  a += d, b -= c;
  const Value mean = (a - b + round) >> 1, oldC = c;
  c = mean - d, d = mean - oldC;
  a -= d, b += c;
}

DEVICE void odd(Value& a, Value& b, Value& c, Value& d) {
  b += d, a -= c;
  d -= b >> 1, c += halfUp(a);
  a -= thrice(b, 4, 3), b += thrice(a, 4, 3);
  c -= thrice(d, 4, 3), d += thrice(c, 4, 3);
  c -= halfUp(b), d = halfUp(a) - d;
  b += c, a -= d;
}

DEVICE void oddOdd(Value& a, Value& b, Value& c, Value& d, int firstRound, int secondRound) {
  d += a, c -= b;
  const Value halfD = d >> 1, halfC = c >> 1;
  a -= halfD, b += halfC;
  a -= thrice(b, firstRound, 3), b += thrice(a, secondRound, 2), a -= thrice(b, 4, 3);
  b -= halfC, a += halfD;
  c += b, d -= a;
}

// Applies `step` to each set of four values that are mirror images of each other.
template <class Step> DEVICE void eachMirrored(Block& v, Step step) {
  step(v[0], v[3], v[12], v[15]), step(v[1], v[2], v[13], v[14]);
  step(v[4], v[7], v[8], v[11]), step(v[5], v[6], v[9], v[10]);
}

DEVICE void butterflies(Block& v) {
  eachMirrored(v, [](Value& a, Value& b, Value& c, Value& d) { hadamard(a, b, c, d); });
}

DEVICE void coreTransform(const Block& coefficients, Block& v) {
  constexpr int kOrder[16] = {0, 8, 4, 6, 2, 10, 14, 12, 1, 11, 15, 13, 9, 3, 7, 5};
#pragma unroll
  for (int i = 0; i < 16; i++) v[i] = coefficients[kOrder[i]];
  hadamard(v[0], v[1], v[4], v[5], 1);
  odd(v[2], v[3], v[6], v[7]);
  odd(v[8], v[12], v[9], v[13]);
  oddOdd(v[10], v[11], v[14], v[15], 3, 3);
  v[11] = -v[11], v[14] = -v[14];
  butterflies(v);
}

// The lowpass transform of subsampled chroma, into the left half of a block.
DEVICE void subsampledTransform(const Block& c, Block& v, bool tall) {
  v[0] = c[0], v[4] = c[1], v[1] = c[2], v[5] = c[3];
  v[8] = c[4], v[12] = c[5], v[9] = c[6], v[13] = c[7];
  if (tall) v[0] -= halfUp(v[8]), v[8] += v[0];
  hadamard(v[0], v[4], v[1], v[5]);
  hadamard(v[8], v[12], v[9], v[13]);
}

DEVICE void rotate(Value& a, Value& b) { a -= halfUp(b), b += halfUp(a); }

DEVICE void scale(Value& a, Value& b, bool legacy) {
  a += b, b = (a >> 1) - b;
  a += thrice(b, 0, 3), b += thrice(a, 0, 4);
  if (!legacy) b += (a >> 7) - (a >> 10);
}

DEVICE void overlap4x4(Block& v, bool legacy) {
  butterflies(v);
  rotate(v[13], v[12]), rotate(v[9], v[8]), rotate(v[7], v[3]), rotate(v[6], v[2]);
  oddOdd(v[10], v[11], v[14], v[15], 6, 2);
  eachMirrored(v, [legacy](Value& a, Value& b, Value& c, Value& d) {
    scale(a, d, legacy);
    b -= c, a += thrice(d, 4, 3), d -= b >> 1;
    const Value rest = ((a - b) >> 1) - c;
    a -= rest, b += d, c = d, d = rest;
  });
}

// Takes back HD Photo's leak of the mean into a checkerboard, where it is below `limit`.
DEVICE void compensate(Block& v, int limit) {
  eachMirrored(v, [limit](Value& a, Value& b, Value& c, Value& d) {
    const int leak = ((((a + b + c + d) >> 1) * 595 + 0x10000) >> 17).bits, seen = ((a - b - c + d) >> 1).bits;
    const int change = max(leak, -leak) < limit ? clamp(leak, min(seen, 0), max(seen, 0)) >> 1 : 0;
    a -= change, b += change, c += change, d -= change;
  });
}

DEVICE void overlap4(Value& a, Value& b, Value& c, Value& d, bool legacy) {
  auto split = [legacy](Value& p, Value& q) {
    p += q, q -= halfUp(p);
    if (legacy) return;
    scale(p, q, false);
    p += thrice(q, 4, 3), q -= p >> 1;
    p += q, q = -q;
  };
  auto join = [legacy](Value& p, Value& q) {
    q += halfUp(p), p -= q;
    if (legacy) p += thrice(q, 16, 5), q += thrice(p, 8, 4), p += thrice(q, 16, 5);
  };
  split(a, d), split(b, c);
  rotate(c, d);
  join(a, d), join(b, c);
}

DEVICE void scale2(Value& a, Value& b, bool legacy) {
  b += (a + 2) >> 2, a += halfUp(b);
  if (!legacy) a += (b >> 5) + (b >> 9) + (b >> 13);
  b += (a + 2) >> 2;
}

DEVICE void overlap2x2(Value& a, Value& b, Value& c, Value& d, bool legacy) {
  a += d, b += c;
  d -= halfUp(a), c -= halfUp(b);
  scale2(a, b, legacy);
  d += halfUp(a), c += halfUp(b);
  a -= d, b -= c;
}

DEVICE void overlap2(Value& a, Value& b, bool legacy) {
  if (legacy) b += (a + 4) >> 3, a += (b + 2) >> 2, b += (a + 4) >> 3;
  else scale2(a, b, false);
}
