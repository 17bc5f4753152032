// JPEG XR's output formatting. It does the arithmetic of wavelith-jxr's cpu/colour.rs.
#pragma once
#include "jxr_lifting.cuh"
#include "store.cuh"

DEVICE void undoMix(u32 mix, Value (&v)[kJxrChannels]) {
  if (mix == kJxrMixRgb) {
    const Value green = v[0] - (-v[1] >> 1), red = green - v[1] - halfUp(v[2]);
    v[0] = red, v[1] = green, v[2] += red;
  } else if (mix == kJxrMixCmyk) {
    const Value black = v[3] + (v[0] >> 1), magenta = black - v[0] - (v[1] >> 1), cyan = magenta + v[1] + (v[2] >> 1);
    v[0] = cyan, v[1] = magenta, v[2] = cyan - v[2], v[3] = black;
  }
}

// Widens a float with a short mantissa, stored as a signed magnitude, to IEEE single precision.
DEVICE u32 widenFloat(const JxrFormat& format, int value) {
  const u32 magnitude = value < 0 ? 0u - value : value, one = 1u << format.mantissaBits;
  const u32 stored = magnitude >> format.mantissaBits;
  u32 mantissa = (magnitude & (one - 1)) | (stored ? one : 0);
  const int exponent = max(stored, 1u) + 127 - format.exponentBias;
  const int shift = min(__clz(mantissa) - __clz(one), max(exponent, 1) - 1);
  mantissa <<= shift;
  const u32 field = mantissa < one ? 0 : exponent - shift;
  return (value & 0x80000000) | field << 23 | (mantissa & (one - 1)) << (23 - format.mantissaBits);
}

DEVICE u32 formatSample(const JxrFormat& format, const Value (&v)[kJxrChannels]) {
  const Value source = format.source == 0 ? v[0] : format.source == 1 ? v[1] : format.source == 2 ? v[2] : v[3];
  const int value = clamp(((source + format.bias) >> format.down << format.up).bits, format.least, format.greatest);
  if (format.floatBits == 16) return value < 0 ? -value | 0x8000 : value;
  if (format.floatBits == 32) return widenFloat(format, value);
  return u32((value & format.keep) ^ format.flip) - format.sign;
}

// Gives three floats, each with 7 bits of mantissa below its exponent, their largest exponent.
DEVICE void shareExponent(u32& red, u32& green, u32& blue, u32& shared) {
  auto exponent = [](u32 value) { return value >> 7 > 1 ? value >> 7 & 0xff : min(value, 1u); };
  shared = max(max(exponent(red), exponent(green)), exponent(blue));
  auto mantissa = [&](u32 value) {
    return (2 * (value >> 7 > 1 ? (value & 0x7f) | 0x80 : value) + 1) >> min(shared - exponent(value) + 1, 31u);
  };
  red = mantissa(red), green = mantissa(green), blue = mantissa(blue);
}
