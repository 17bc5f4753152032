// The driver as one translation unit, which compiles several times faster than its parts do.
// grid.cpp is apart, since it alone needs optimising.
#include "calls.cpp"
#include "contexts.cpp"
#include "cublas.cpp"
#include "graphs.cpp"
#include "memory.cpp"
#include "modules.cpp"
#include "nvrtc.cpp"
#include "streams.cpp"

// Older forms of the calls above, which only cudarc makes.

EXPORT int cuStreamCreate(Handle* stream, unsigned flags) { return cuStreamCreateWithPriority(stream, flags, 0); }
EXPORT int cuModuleLoadData(Handle* module, const char* image) { return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr); }

EXPORT int cuLaunchKernel(Handle function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x, unsigned threads_y,
                          unsigned threads_z, unsigned shared_bytes, Handle stream, void** arguments, void** extra) {
    LaunchConfig config{{blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z}, shared_bytes, stream, nullptr, 0};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}
