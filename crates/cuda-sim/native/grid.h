// Runs one launch.
#pragma once

#include "abi.h"

namespace sim {

// What fresh memory, and any value that the hardware leaves undefined, is filled with.
constexpr unsigned char POISON = 0xA5;

enum class Order { Mixed, Forward, Reverse };

struct Grid {
    File* file;
    const Kernel* kernel;
    void* const* arguments;
    Index blocks, threads;
    unsigned shared_bytes;
    Order order;
    // In mixed order, whether it is the even or the odd blocks that run backwards.
    unsigned parity;
};

// Returns 0, or the status of the fault that stopped it. One grid runs at a time.
int run_grid(const Grid& grid);

}  // namespace sim
