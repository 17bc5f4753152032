// CMYK to RGB and RGB to gray. The twin of wavelith_core::pixels::channels.
#pragma once
#include "generated/shared.cuh"

DEVICE void cmykToRgb(float (&pixel)[4], float full) {
  const float light = full - pixel[3];
#pragma unroll
  for (int c = 0; c < 3; c++) pixel[c] = light - pixel[c] * light / full;
}

DEVICE void rgbToGray(float (&pixel)[4]) {
  pixel[0] = pixel[0] * kRedInGray + pixel[1] * kGreenInGray + pixel[2] * kBlueInGray;
}
