// From one RGB space to another, through a grid of colours. The twin of wavelith_core::pixels::icc.
#pragma once
#include "tone.cuh"

DEVICE void convertColour(float (&pixel)[4], const float4* grid, float toGrid, float full) {
  float cells[3], fractions[3];
#pragma unroll
  for (int c = 0; c < 3; c++) {
    const float place = limit(pixel[c] * toGrid, 0.0f, kColourGrid - 1);
    cells[c] = fminf(floorf(place), kColourGrid - 2);
    fractions[c] = place - cells[c];
  }
  constexpr u32 kRedStep = kColourGrid * kColourGrid, kGreenStep = kColourGrid;
  const u32 first = (cells[0] * kColourGrid + cells[1]) * kColourGrid + cells[2], last = first + kRedStep + kGreenStep + 1;
  const float red = fractions[0], green = fractions[1], blue = fractions[2];
  const float lesser = fminf(red, green), greater = fmaxf(red, green);
  const float most = fmaxf(greater, blue), least = fminf(lesser, blue), middle = fminf(fmaxf(blue, lesser), greater);
  const float4 a = __ldg(grid + first), d = __ldg(grid + last);
  const float4 b = __ldg(grid + first + (most == red ? kRedStep : most == green ? kGreenStep : 1));
  const float4 c = __ldg(grid + last - (least == blue ? 1 : least == green ? kGreenStep : kRedStep));
  auto mix = [&](float a, float b, float c, float d) {
    return (a * (1.0f - most) + b * (most - middle) + c * (middle - least) + d * least) * full;
  };
  pixel[0] = mix(a.x, b.x, c.x, d.x), pixel[1] = mix(a.y, b.y, c.y, d.y), pixel[2] = mix(a.z, b.z, c.z, d.z);
}
