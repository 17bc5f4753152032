// Integer types, and the few operations that are written in PTX. Each has a plain twin, which the
// simulator compiles.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ void

constexpr u32 kAllLanes = ~0u;

template <class T> DEVICE T clamp(T value, T low, T high) { return value < low ? low : value > high ? high : value; }

// The low `count` bits set, for a count of up to 32 and beyond.
DEVICE u32 lowBits(u32 count) { return __funnelshift_lc(~0u, 0, count); }

#ifdef __CUDA_ARCH__

// Single instructions that C++ would turn into selects, branches or longer sequences.
#define PREDICATED(instruction) "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p " instruction "; }"
DEVICE void addProductIf(bool p, u32& to, u32 a, u32 b) {
  asm(PREDICATED("mad.lo.u32 %0, %2, %3, %0") : "+r"(to) : "r"(u32(p)), "r"(a), "r"(b));
}
DEVICE void setProductIf(bool p, u32& to, u32 a, u32 b) {
  asm(PREDICATED("mul.lo.u32 %0, %2, %3") : "+r"(to) : "r"(u32(p)), "r"(a), "r"(b));
}
DEVICE uint2 loadIf(bool p, const uint2* from) {  // undefined unless p
  uint2 r;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.v2.u32 {%0, %1}, [%3]; }"
               : "=r"(r.x), "=r"(r.y) : "r"(u32(p)), "l"(from) : "memory");
  return r;
}
DEVICE u32 blend(u32 mask, u32 ifSet, u32 ifClear) {
  asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(ifSet) : "r"(ifClear), "r"(mask));
  return ifSet;
}
DEVICE u32 replicateByte(u32 word, u32 indexMod4) {
  asm("prmt.b32.rc8 %0, %0, 0, %1;" : "+r"(word) : "r"(indexMod4));
  return word;
}
DEVICE int topBit(u32 word) {  // -1 for 0
  asm("bfind.u32 %0, %0;" : "+r"(word));
  return word;
}
// Four values, each clamped to a signed byte, with the first lowest.
DEVICE u32 packSignedBytes(int a, int b, int c, int d) {
  u32 word;
  asm("{ .reg .b32 high; cvt.pack.sat.s8.s32.b32 high, %4, %3, 0; cvt.pack.sat.s8.s32.b32 %0, %2, %1, high; }"
      : "=r"(word) : "r"(a), "r"(b), "r"(c), "r"(d));
  return word;
}
// Hides where a value came from, so the compiler neither recomputes it in a loop nor rewrites its uses.
DEVICE int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}
// Says that a pointer from a table is to global memory, which spares each access the test.
template <class T> DEVICE T* global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}
template <class T> DEVICE T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return global(pointer);
}
DEVICE u32 halfBitsOf(float value) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}
DEVICE float floatOfHalfBits(u16 half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

#else

DEVICE void addProductIf(bool p, u32& to, u32 a, u32 b) { to += p ? a * b : 0; }
DEVICE void setProductIf(bool p, u32& to, u32 a, u32 b) { to = p ? a * b : to; }
DEVICE uint2 loadIf(bool p, const uint2* from) { return p ? *from : make_uint2(0xdeadbeef, 0xdeadbeef); }
DEVICE u32 blend(u32 mask, u32 ifSet, u32 ifClear) { return (ifSet & mask) | (ifClear & ~mask); }
DEVICE u32 replicateByte(u32 word, u32 indexMod4) { return (word >> 8 * (indexMod4 % 4) & 0xff) * 0x01010101; }
DEVICE int topBit(u32 word) { return 31 - __clz(word); }
DEVICE u32 packSignedBytes(int a, int b, int c, int d) {
  auto byte = [](int value) { return u32(clamp(value, -128, 127)) & 0xff; };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}
template <class T> DEVICE T opaque(T value) { return value; }
template <class T> DEVICE T* global(T* pointer) { return pointer; }
DEVICE u32 halfBitsOf(float value) {
  const u32 sign = __float_as_uint(value) >> 16 & 0x8000, bits = __float_as_uint(value) & 0x7fffffff;
  if (bits > 0x7f800000) return 0x7fff;
  // Below 2^-14 the halves are evenly spaced, at the spacing of the floats above one half.
  if (bits < 0x38800000) return sign | (__float_as_uint(__uint_as_float(bits) + 0.5f) & 0x7ff);
  return sign | min((bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13, 0x7c00u);
}
DEVICE float floatOfHalfBits(u16 half) {
  const u32 sign = u32(half & 0x8000) << 16, bits = u32(half & 0x7fff) << 13;
  const bool finite = (half & 0x7c00) != 0x7c00;
  return __uint_as_float(sign | (finite ? __float_as_uint(__uint_as_float(bits) * 0x1p112f) : bits | 0x7f800000));
}

#endif
