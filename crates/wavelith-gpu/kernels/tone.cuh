// Curves from one value to another. The twin of wavelith_core::pixels::tone.
#pragma once
#include "generated/shared.cuh"

// `low` for NaN.
DEVICE float limit(float value, float low, float high) {
  const float raised = value > low ? value : low;
  return raised < high ? raised : high;
}

DEVICE float powerOfTwo(float exponent) {
  exponent = limit(exponent, -kMaxExponent, kMaxExponent);
  const float whole = floorf(exponent + 0.5f), x = exponent - whole;
  const float power = (((((kExp2Of6 * x + kExp2Of5) * x + kExp2Of4) * x + kExp2Of3) * x + kExp2Of2) * x + kExp2Of1) * x + 1.0f;
  return power * __uint_as_float(u32(int(whole) + 127) << 23);
}

DEVICE float applyCurve(const ToneCurve& curve, float value, int channel) {
  if (curve.kind == kCurveLine) return value * curve.gain + curve.start;
  value -= curve.start;
  if (curve.kind == kCurveRamp) return limit(value * curve.gain, 0.0f, 1.0f);
  if (curve.kind == kCurveSigmoid) return 1.0f / (1.0f + powerOfTwo(value * curve.gain));
  return global(curve.entries)[channel * curve.listStride + u32(limit(value, 0.0f, curve.gain))];
}
