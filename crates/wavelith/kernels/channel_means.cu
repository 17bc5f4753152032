// The user's kernel of examples/folder_to_tensor.rs.

// NVRTC comes without cuda_fp16.h. This handles every finite value.
__device__ float half_to_float(unsigned short bits) {
    float magnitude = __uint_as_float((bits & 0x7fffu) << 13) * 0x1p112f;
    return bits & 0x8000u ? -magnitude : magnitude;
}

// One block for each plane of an NCHW tensor. `means` starts as zeros.
extern "C" __global__ void channel_means(const unsigned short *tensor, unsigned plane_len, float *means) {
    const unsigned short *plane = tensor + (unsigned long long)blockIdx.x * plane_len;
    float sum = 0.0f;
    for (unsigned at = threadIdx.x; at < plane_len; at += blockDim.x) {
        sum += half_to_float(plane[at]);
    }
    atomicAdd(&means[blockIdx.x], sum / plane_len);
}
