// The last step of every codec: words into the caller's layout and type. It does the arithmetic of
// wavelith_core::output. A word is an integer sample's value, or a float's bits.
#pragma once
#include "generated/shared.cuh"

DEVICE u32 loadWord(const u8* from, u32 type) {
  switch (type) {
    case kSampleU8: return *from;
    case kSampleI8: return *(const signed char*)from;
    case kSampleI16: return *(const short*)from;
    case kSampleU16: case kSampleF16: case kSampleBf16: return *(const u16*)from;
    default: return *(const u32*)from;
  }
}

DEVICE float floatOfWord(u32 type, u32 word) {
  return type == kSampleU32    ? float(word)
         : type == kSampleF32  ? __uint_as_float(word)
         : type == kSampleF16  ? floatOfHalfBits(word)
         : type == kSampleBf16 ? __uint_as_float(word << 16)
                               : float(int(word));
}

DEVICE u32 brainBitsOf(float value) {
  const u32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE void yccToRgb(const YccRange& ycc, u32& first, u32& second, u32& third) {
  const i64 y = int(first), cb = int(second - ycc.neutral), cr = int(third - ycc.neutral);
  auto channel = [&](i64 term) { return u32(clamp<i64>(y + ((term + 0x8000) >> 16), ycc.range[0], ycc.range[1])); };
  first = channel(kCrInRed * cr), second = channel(kCbInGreen * cb + kCrInGreen * cr), third = channel(kCbInBlue * cb);
}

DEVICE u32 convertWord(const Target& target, const Channel& channel, u32 word) {
  const float value = floatOfWord(target.native, word) * channel.scale + channel.offset;
  return target.sample == kSampleF32 ? __float_as_uint(value) : target.sample == kSampleF16 ? halfBitsOf(value) : brainBitsOf(value);
}

template <int kChannels> DEVICE void convertWords(const Target& target, u32 (&words)[kChannels][kRun]) {
#pragma unroll
  for (int c = 0; c < kChannels; c++)
#pragma unroll
    for (int i = 0; i < kRun; i++) words[c][i] = convertWord(target, target.channels[c], words[c][i]);
}

DEVICE void storeOne(const Target& target, const Channel& channel, u32 x, u32 y, u32 word) {
  if (target.converts) word = convertWord(target, channel, word);
  u8* const to = global(channel.address) + y * channel.rowStride + x * channel.pixelStride;
  if (target.size == 1) *to = word;
  else if (target.size == 2) *(u16*)to = word;
  else *(u32*)to = word;
}

// Four samples side by side, in one store.
template <class T> DEVICE void storeFour(u8* to, u32 a, u32 b, u32 c, u32 d) {
  if (sizeof(T) == 1) *(u32*)to = __byte_perm(__byte_perm(a, b, 0x40), __byte_perm(c, d, 0x40), 0x5410);
  if (sizeof(T) == 2) __stwb((uint2*)to, make_uint2(__byte_perm(a, b, 0x5410), __byte_perm(c, d, 0x5410)));
  if (sizeof(T) == 4) __stwb((uint4*)to, make_uint4(a, b, c, d));
}

template <class T, int kChannels>
DEVICE void storeAs(const Target& target, int x, int y, int width, const u32 (&words)[kChannels][kRun]) {
  const bool whole = x >= 0 && x + kRun <= width;
  auto start = [&](const Channel& channel) {
    return global(channel.address) + y * channel.rowStride + x * channel.pixelStride;
  };
  auto aligned = [](const u8* address) { return u64(address) % (kRun * sizeof(T)) == 0; };
  if (kChannels > 1 && target.interleaved && whole && aligned(start(target.channels[0]))) {
    u8* const to = start(target.channels[0]);
    auto nth = [&](int n) { return words[n % kChannels][n / kChannels]; };
#pragma unroll
    for (int n = 0; n < kChannels * kRun; n += 4)
      storeFour<T>(to + n * sizeof(T), nth(n), nth(n + 1), nth(n + 2), nth(n + 3));
    return;
  }
#pragma unroll
  for (int c = 0; c < kChannels; c++) {
    const Channel& channel = target.channels[c];
    u8* const to = start(channel);
    if (whole && channel.pixelStride == sizeof(T) && aligned(to)) {
      storeFour<T>(to, words[c][0], words[c][1], words[c][2], words[c][3]);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kRun; i++)
      if (u32(x + i) < u32(width)) *(T*)(to + i * channel.pixelStride) = T(words[c][i]);
  }
}

// Stores pixels x..x + kRun of row y, where they lie in 0..width. It changes `words`.
template <int kChannels>
DEVICE void storeRun(const Target& target, int x, int y, int width, u32 (&words)[kChannels][kRun]) {
  if (target.converts) convertWords(target, words);
  if (target.size == 1) storeAs<u8>(target, x, y, width, words);
  else if (target.size == 2) storeAs<u16>(target, x, y, width, words);
  else storeAs<u32>(target, x, y, width, words);
}
