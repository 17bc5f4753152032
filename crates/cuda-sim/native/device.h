// CUDA C++'s built-ins for the host compiler. The build script puts this before each kernel file, and
// rewrites `__global__`, `__launch_bounds__` and `__shared__`, which a macro cannot express.
#pragma once

#include "abi.h"

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// The keyword may not follow the `static` that `__shared__` becomes.
#define alignas(bytes) __align__(bytes)
#define __builtin_assume(condition) ((condition) ? (void)0 : __trap())

using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype((char*)0 - (char*)0);

namespace sim {

using u64 = unsigned long long;

static File file;
static unsigned char dynamic_shared[MAX_SHARED + SHARED_GUARD] __align__(1024);

struct DynamicShared {
    template <class T> operator T*() const { return reinterpret_cast<T*>(dynamic_shared); }
};

template <class To, class From> inline To bits_of(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> struct Same {
    using Type = T;
};
// Keeps an argument out of template deduction, so that it converts as it would for CUDA's overloads.
template <class T> using Like = typename Same<T>::Type;

template <class T> inline auto shuffle(unsigned mask, T value, unsigned source) {
    static_assert(sizeof(T) <= sizeof(u64));
    return bits_of<decltype(+value)>(file.collective(Collective::Shuffle, mask, bits_of<u64>(+value), source));
}

// Conversions to integers saturate, and NaN gives 0.
template <class T> inline T saturate(double whole, double low, double high) {
    return whole != whole ? 0 : T(whole < low ? low : whole > high ? high : whole);
}

template <auto function> struct Entry;
template <class... Parameter, void (*function)(Parameter...)> struct Entry<function> {
    static constexpr unsigned sizes[] = {sizeof(Parameter)..., 0};
    // Braces evaluate their arguments in order; a plain call need not.
    Entry(Parameter... arguments) { function(arguments...); }
    static void run(void* const* arguments) { Entry{*static_cast<Parameter*>(*arguments++)...}; }
    static constexpr Kernel describe(const char* name, unsigned max_threads = MAX_THREADS, unsigned = 0, unsigned = 0) {
        return {name, max_threads, sizeof...(Parameter), sizes, run};
    }
};

}  // namespace sim

// Vector types. Misaligned access to any type is caught by the compiler's alignment check.

#define SIM_VECTORS(name, T)                                                                      \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };                                          \
    struct name##3 { T x, y, z; };                                                                \
    struct __align__(sizeof(T) > 4 ? 16 : 4 * sizeof(T)) name##4 { T x, y, z, w; };               \
    constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                                 \
    constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                         \
    constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SIM_VECTORS(char, signed char)
SIM_VECTORS(uchar, unsigned char)
SIM_VECTORS(short, short)
SIM_VECTORS(ushort, unsigned short)
SIM_VECTORS(int, int)
SIM_VECTORS(uint, unsigned)
SIM_VECTORS(longlong, long long)
SIM_VECTORS(ulonglong, unsigned long long)
SIM_VECTORS(float, float)
SIM_VECTORS(double, double)

// Position.

static constexpr const sim::Index& threadIdx = sim::file.thread;
static constexpr const sim::Index& blockIdx = sim::file.block;
static constexpr const sim::Index& blockDim = sim::file.block_dim;
static constexpr const sim::Index& gridDim = sim::file.grid_dim;
constexpr int warpSize = sim::WARP;

// Barriers and warp collectives.

inline void __trap() { sim::file.trap(); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline int __syncthreads_count(int predicate) { return sim::file.barrier(predicate, nullptr); }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline void __syncthreads() { __syncthreads_count(0); }
inline int __syncthreads_and(int predicate) {
    unsigned arrived;
    unsigned count = sim::file.barrier(predicate, &arrived);
    return count == arrived;
}

inline void __syncwarp(unsigned mask = ~0u) { sim::file.collective(sim::Collective::Sync, mask, 0, 0); }
// Lanes here never run together, which the hardware may also choose.
inline unsigned __activemask() { return 1u << sim::file.lane; }
inline unsigned __ballot_sync(unsigned mask, int predicate) {
    return sim::file.collective(sim::Collective::Ballot, mask, predicate != 0, 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
template <class T> inline unsigned __match_any_sync(unsigned mask, T value) {
    return sim::file.collective(sim::Collective::Match, mask, sim::bits_of<sim::u64>(value), 0);
}

template <class T> inline auto __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    return sim::shuffle(mask, value, (sim::file.lane & -width) | (source & (width - 1)));
}
template <class T> inline auto __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = sim::file.lane, by = delta % sim::WARP;
    return sim::shuffle(mask, value, (lane & (width - 1)) >= by ? lane - by : lane);
}
template <class T> inline auto __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = sim::file.lane, by = delta % sim::WARP;
    return sim::shuffle(mask, value, (lane & (width - 1)) + by < unsigned(width) ? lane + by : lane);
}
template <class T> inline auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
    unsigned lane = sim::file.lane, source = (lane ^ flip) % sim::WARP;
    return sim::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

// Memory. One thread runs at a time, so atomics are plain.

#define SIM_ATOMIC(name, result)                                              \
    template <class T> inline T atomic##name(T* at, sim::Like<T> value) {     \
        T old = *at;                                                          \
        *at = result;                                                         \
        return old;                                                           \
    }
SIM_ATOMIC(Add, old + value)
SIM_ATOMIC(Sub, old - value)
SIM_ATOMIC(Exch, value)
SIM_ATOMIC(Min, value < old ? value : old)
SIM_ATOMIC(Max, value > old ? value : old)
SIM_ATOMIC(And, old & value)
SIM_ATOMIC(Or, old | value)
SIM_ATOMIC(Xor, old ^ value)
SIM_ATOMIC(Inc, old >= value ? 0 : old + 1)
SIM_ATOMIC(Dec, old == 0 || old > value ? value : old - 1)
template <class T> inline T atomicCAS(T* at, sim::Like<T> expected, sim::Like<T> value) {
    return atomicExch(at, *at == expected ? value : *at);
}

#define SIM_LOAD(name) template <class T> inline T name(const T* at) { return *at; }
#define SIM_STORE(name) template <class T> inline void name(T* at, sim::Like<T> value) { *at = value; }
SIM_LOAD(__ldg) SIM_LOAD(__ldca) SIM_LOAD(__ldcg) SIM_LOAD(__ldcs) SIM_LOAD(__ldlu) SIM_LOAD(__ldcv)
SIM_STORE(__stwb) SIM_STORE(__stcg) SIM_STORE(__stcs) SIM_STORE(__stwt)

inline void* memcpy(void* to, const void* from, size_t bytes) { return __builtin_memcpy(to, from, bytes); }
inline void* memset(void* to, int value, size_t bytes) { return __builtin_memset(to, value, bytes); }
#define printf __builtin_printf

// Integers.

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(sim::u64 x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) {
    x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
    x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
    return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
inline sim::u64 __brevll(sim::u64 x) { return sim::u64(__brev(x)) << 32 | __brev(x >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return sim::u64(a) * b >> 32; }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline sim::u64 __umul64hi(sim::u64 a, sim::u64 b) { return (unsigned __int128)a * b >> 64; }

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
    return (sim::u64(high) << 32 | low) << (by < 32 ? by : 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) {
    return (sim::u64(high) << 32 | low) >> (by < 32 ? by : 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return __funnelshift_lc(low, high, by % 32); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return __funnelshift_rc(low, high, by % 32); }
// Unlike PTX's `prmt`, the intrinsic ignores the top bit of each selector.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    auto pick = [=](int i) { return unsigned((sim::u64(high) << 32 | low) >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i; };
    return pick(0) | pick(1) | pick(2) | pick(3);
}

// As in CUDA, mixed signedness compares as unsigned.
template <class A, class B> constexpr auto min(A a, B b) { return decltype(a + b)(b < a ? b : a); }
template <class A, class B> constexpr auto max(A a, B b) { return decltype(a + b)(b > a ? b : a); }
template <class T> constexpr auto abs(T x) { return x < 0 ? -x : +x; }
constexpr unsigned umin(unsigned a, unsigned b) { return min(a, b); }
constexpr unsigned umax(unsigned a, unsigned b) { return max(a, b); }

// Floating point.

#define SIM_MATH(name)                                                \
    inline float name##f(float x) { return __builtin_##name##f(x); }  \
    inline double name(double x) { return __builtin_##name(x); }
SIM_MATH(fabs) SIM_MATH(floor) SIM_MATH(ceil) SIM_MATH(trunc) SIM_MATH(rint) SIM_MATH(round) SIM_MATH(nearbyint)
SIM_MATH(sqrt) SIM_MATH(exp) SIM_MATH(exp2) SIM_MATH(log) SIM_MATH(log2) SIM_MATH(sin) SIM_MATH(cos) SIM_MATH(tanh)
inline float fminf(float a, float b) { return __builtin_fminf(a, b); }
inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline float abs(float x) { return fabsf(x); }
inline float copysignf(float size, float sign) { return __builtin_copysignf(size, sign); }
inline float ldexpf(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline bool isnan(double x) { return x != x; }

inline int __float_as_int(float x) { return sim::bits_of<int>(x); }
inline unsigned __float_as_uint(float x) { return sim::bits_of<unsigned>(x); }
inline float __int_as_float(int x) { return sim::bits_of<float>(x); }
inline float __uint_as_float(unsigned x) { return sim::bits_of<float>(x); }
inline long long __double_as_longlong(double x) { return sim::bits_of<long long>(x); }
inline double __longlong_as_double(long long x) { return sim::bits_of<double>(x); }
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }

#define SIM_ROUNDING(suffix, round)                                                                               \
    inline int __float2int_##suffix(float x) { return sim::saturate<int>(round(x), -2147483648., 2147483647.); }  \
    inline unsigned __float2uint_##suffix(float x) { return sim::saturate<unsigned>(round(x), 0, 4294967295.); }
SIM_ROUNDING(rn, rintf) SIM_ROUNDING(rz, truncf) SIM_ROUNDING(rd, floorf) SIM_ROUNDING(ru, ceilf)
