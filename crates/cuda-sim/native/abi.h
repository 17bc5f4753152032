// What a compiled kernel file and the simulated driver know of each other.
// Like device.h it includes no system header, since NVRTC has none and kernels define their own integer names.
#pragma once

namespace sim {

constexpr unsigned WARP = 32;
constexpr unsigned MAX_THREADS = 1024;
constexpr unsigned MAX_SHARED = 227 * 1024;
// Watched bytes after the dynamic shared memory that a launch asked for.
constexpr unsigned SHARED_GUARD = 256;

struct Index {
    unsigned x, y, z;
};

enum class Collective { Shuffle, Ballot, Match, Sync };

struct Kernel {
    const char* name;
    unsigned max_threads;
    unsigned parameter_count;
    const unsigned* parameter_sizes;
    void (*run)(void* const* arguments);
};

// One for each kernel file. The driver fills in the first part, and the file the rest.
struct File {
    Index thread, block, block_dim, grid_dim;
    unsigned lane;
    unsigned long long (*collective)(Collective kind, unsigned mask, unsigned long long value, unsigned source);
    // Returns how many threads passed true, and through `arrived` how many came.
    unsigned (*barrier)(bool predicate, unsigned* arrived);
    void (*trap)();

    unsigned char* dynamic_shared;
    // Ends with a null name.
    const Kernel* kernels;
};

}  // namespace sim
