// The inverse DCTs of libjpeg that give 8, 4, 2 and 1 samples on a side: jpeg_idct_islow, and the reduced ones. Its
// constants are merged into sums of products, which is exact because all arithmetic wraps.
#pragma once
#include "portable.cuh"

// From eight coefficients, `kStride` apart, to the first `kSize` of their places. `kShift` is that of the full size.
template <int kSize, int kStride, int kShift> DEVICE void inverseDct(u32* line) {
  constexpr int kMore = kSize == 8 ? 0 : kSize == 4 ? 1 : 2;
  auto x = [&](int i) { return line[i * kStride]; };
  const u32 dc = x(0) * (8192 << kMore) + (1 << (kShift + kMore - 1));
  u32 even[kSize / 2], odd[kSize / 2];
  if constexpr (kSize == 8) {
    const u32 sum = dc + x(4) * 8192, difference = dc - x(4) * 8192;
    const u32 p = x(2) * 10703 + x(6) * 4433, q = x(2) * 4433 - x(6) * 10704;
    const u32 r = (x(5) + x(1)) * 9633 - (x(7) + x(3)) * 6436, s = (x(7) + x(3)) * 9633 + (x(5) + x(1)) * 6437;
    even[0] = sum + p, odd[0] = s + x(1) * 4926 - x(7) * 7373;
    even[1] = difference + q, odd[1] = r + x(3) * 4177 - x(5) * 20995;
    even[2] = difference - q, odd[2] = s - x(5) * 4176 - x(3) * 20995;
    even[3] = sum - p, odd[3] = r - x(7) * 4927 - x(1) * 7373;
  } else if constexpr (kSize == 4) {
    const u32 p = x(2) * 15137 - x(6) * 6270;
    even[0] = dc + p, odd[0] = x(1) * 20995 + x(3) * 7373 - x(5) * 4926 - x(7) * 4176;
    even[1] = dc - p, odd[1] = x(1) * 8697 - x(3) * 17799 + x(5) * 11893 - x(7) * 1730;
  } else {
    even[0] = dc, odd[0] = x(1) * 29692 - x(3) * 10426 + x(5) * 6967 - x(7) * 5906;
  }
#pragma unroll
  for (int i = 0; i < kSize / 2; i++) {
    line[i * kStride] = int(even[i] + odd[i]) >> (kShift + kMore);
    line[(kSize - 1 - i) * kStride] = int(even[i] - odd[i]) >> (kShift + kMore);
  }
}

// Four results as samples: shifted by half the range, clamped, and packed.
DEVICE u32 toSamples(int a, int b, int c, int d) { return packSignedBytes(a, b, c, d) ^ 0x80808080; }

// Transforms a block of dequantised coefficients, in rows, and stores its samples.
template <int kSize> DEVICE void reconstruct(u32 (&block)[64], u8* to, u32 pitch) {
#pragma unroll
  for (int column = 0; column < 8; column++) inverseDct<kSize, 8, 11>(block + column);
#pragma unroll
  for (int y = 0; y < kSize; y++, to += pitch) {
    u32* const row = block + 8 * y;
    inverseDct<kSize, 1, 18>(row);
    const u32 left = toSamples(row[0], row[1], row[2], row[3]);
    if (kSize == 8) __stwb((uint2*)to, make_uint2(left, toSamples(row[4], row[5], row[6], row[7])));
    if (kSize == 4) *(u32*)to = left;
    if (kSize == 2) *(u16*)to = left;
  }
}

DEVICE u8 reconstructMean(u32 dc) { return toSamples(int(dc + 4) >> 3, 0, 0, 0); }
