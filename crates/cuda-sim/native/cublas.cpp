// As much of cuBLAS as the runtime's example uses. A handle is the stream that its work goes to.
#include "driver.h"

using namespace sim;

EXPORT int cublasCreate_v2(Handle** handle) { SIM_CALL(current(); *handle = new Handle(0)); }
EXPORT int cublasDestroy_v2(Handle* handle) { return delete handle, SUCCESS; }
EXPORT int cublasSetStream_v2(Handle* handle, Handle stream) { return *handle = stream, SUCCESS; }

EXPORT int cublasSgemm_v2(Handle* handle, int transposes_a, int transposes_b, int m, int n, int k, const float* alpha, const float* a,
                          int a_stride, const float* b, int b_stride, const float* beta, float* c, int c_stride) {
    auto multiply = [=, alpha = *alpha, beta = *beta] {
        for (int at = 0; at < m * n; at++) {
            int row = at % m, column = at / m;
            float sum = 0, &result = c[column * c_stride + row];
            for (int i = 0; i < k; i++) sum += a[i * a_stride + row] * b[column * b_stride + i];
            result = alpha * sum + beta * result;
        }
        return SUCCESS;
    };
    SIM_CALL(current(); require(!transposes_a && !transposes_b); stream_of(*handle)->push(multiply));
}
