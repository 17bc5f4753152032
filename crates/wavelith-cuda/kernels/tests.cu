// The kernels of the runtime's tests.

__device__ unsigned global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Neither commutative nor idempotent, so any reordering of launches changes the result.
extern "C" __global__ void test_mix(unsigned* to, const unsigned* from, unsigned salt, unsigned n) {
    unsigned i = global_index();
    if (i < n) to[i] = to[i] * 31 + from[i] + salt;
}

// Takes long enough on a GPU for later work to overtake it, if that work is not made to wait.
extern "C" __global__ void test_delay(unsigned nanoseconds) {
#ifdef __CUDA_ARCH__
    for (unsigned slept = 0; slept < nanoseconds; slept += 1000) __nanosleep(1000);
#endif
}

struct Target {
    unsigned* address;
    unsigned count, value;
};

extern "C" __global__ void __launch_bounds__(64) test_fill(Target target) {
    for (unsigned i = threadIdx.x; i < target.count; i += blockDim.x) target.address[i] = target.value;
}

extern "C" __global__ void test_store_vector(uint4* address) { *address = make_uint4(1, 2, 3, 4); }

extern __shared__ unsigned dynamic_words[];

// Reverses the words of each block, through the end of `words` words of dynamic shared memory.
extern "C" __global__ void test_reverse(unsigned* data, unsigned words, unsigned with_barrier) {
    unsigned* staged = dynamic_words + words - blockDim.x;
    staged[threadIdx.x] = data[global_index()];
    if (with_barrier) __syncthreads();
    data[global_index()] = staged[blockDim.x - 1 - threadIdx.x];
}

__constant__ unsigned WEIGHTS[2] = {3, 5};

// Each thread writes 32 results. Lanes from `lanes` up leave at once.
extern "C" __global__ void test_intrinsics(unsigned* out, unsigned lanes) {
    __shared__ unsigned total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    unsigned lane = threadIdx.x % warpSize, x = threadIdx.x * 0x9E3779B9u, y = ~x * 77, all = ~0u;
    if (lane >= lanes) return;
    out += global_index() * 32;
    *out++ = __shfl_sync(all, x, 10, 8);
    *out++ = __shfl_up_sync(all, x, 3, 8);
    *out++ = __shfl_down_sync(all, x, 3, 8);
    *out++ = __shfl_xor_sync(all, x, 5);
    *out++ = __ballot_sync(all, lane % 3 == 0);
    *out++ = __any_sync(all, lane == 20) * 2 + __all_sync(all, lane < 20);
    *out++ = __match_any_sync(all, lane / 4);
    unsigned half = lane % 2 ? 0xAAAAAAAA : 0x55555555;
    *out++ = lane % 2 ? __ballot_sync(half, 1) : __shfl_sync(half, x, 2);
    *out++ = __funnelshift_l(x, y, threadIdx.x);
    *out++ = __funnelshift_r(x, y, threadIdx.x);
    *out++ = __funnelshift_lc(x, y, threadIdx.x);
    *out++ = __funnelshift_rc(x, y, threadIdx.x);
    *out++ = __byte_perm(x, y, 0x1470);
    *out++ = __popc(x) + 64 * __clz(x) + 4096 * __ffs(x);
    *out++ = __brev(x);
    *out++ = __umulhi(x, y);
    *out++ = __float2int_rn(lane + 0.5f);
    *out++ = __float2int_rn(__uint_as_float(x));
    atomicAdd(&total, WEIGHTS[lane % 2]);
    __syncwarp();
    *out++ = __syncthreads_count(lane < 4);
    *out++ = total;
}

__constant__ unsigned test_factors[2];
__device__ unsigned test_calls;

template <unsigned Which> __global__ void test_scale(unsigned* data) {
    data[threadIdx.x] *= test_factors[Which];
    if (threadIdx.x == 0) test_calls++;
}

// The simulator has only the explicit instances.
template __global__ void test_scale<0>(unsigned*);
template __global__ void test_scale<1>(unsigned*);

#define FOUR(name) unsigned name##0, unsigned name##1, unsigned name##2, unsigned name##3
#define DIGITS(name) (((name##0 * 10 + name##1) * 10 + name##2) * 10 + name##3)

// Takes 19 arguments of four sizes.
extern "C" __global__ void test_many(unsigned* out, unsigned char small, FOUR(a), FOUR(b), FOUR(c), FOUR(d), Target target) {
    out[0] = small, out[1] = DIGITS(a), out[2] = DIGITS(b), out[3] = DIGITS(c), out[4] = DIGITS(d), out[5] = target.value;
}
