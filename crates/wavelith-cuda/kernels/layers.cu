// The layers of the forward_pass example.

// y = weights * x + bias, with a row of `inputs` weights for each output.
extern "C" __global__ void layer_dense(const float* weights, const float* bias, const float* x, float* y,
                                       unsigned inputs, unsigned outputs) {
    unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= outputs) return;
    float sum = bias[row];
    for (unsigned i = 0; i < inputs; i++) sum = fmaf(weights[size_t(row) * inputs + i], x[i], sum);
    y[row] = sum;
}

extern "C" __global__ void layer_relu(float* x, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] = fmaxf(x[i], 0.0f);
}
