// Each thread of a block is a fiber, which runs until it must wait. A warp runs all the way to the next
// barrier before the next warp starts, so a missing barrier of either kind shows in one of the two orders.
#include "grid.h"

#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#ifdef __linux__
#include <link.h>
#endif

#include "status.h"

#if defined(__x86_64__) && defined(__linux__) && !defined(SIM_PORTABLE_FIBERS)

// Saves the callee-saved registers on this stack, and resumes the other. `ucontext` is 70 times slower,
// since it also switches signal masks.
extern "C" void sim_switch(void** save, void* resume);
asm(R"(
    .pushsection .text
    .type sim_switch, @function
sim_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

struct Fiber {
    void* top;

    void prepare(char* stack, size_t bytes, void (*start)()) {
        constexpr int SAVED_REGISTERS = 6;
        // A function starts with its return address just below a multiple of 16.
        void** slot = reinterpret_cast<void**>(stack + bytes);
        *--slot = nullptr;
        *--slot = reinterpret_cast<void*>(start);
        top = slot - SAVED_REGISTERS;
    }

    void switch_to(Fiber& other) { sim_switch(&top, other.top); }
};

#else

#include <ucontext.h>

struct Fiber {
    ucontext_t context;

    void prepare(char* stack, size_t bytes, void (*start)()) {
        getcontext(&context);
        context.uc_stack.ss_sp = stack;
        context.uc_stack.ss_size = bytes;
        context.uc_link = nullptr;
        makecontext(&context, start, 0);
    }

    void switch_to(Fiber& other) { swapcontext(&context, &other.context); }
};

#endif

namespace sim {
namespace {

using u64 = unsigned long long;

constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t STACK_GUARD = 64 << 10;
constexpr u64 UNDEFINED = POISON * (~0ull / 0xff);

struct Thread {
    Fiber fiber;
    Index index;
    Collective kind;
    unsigned mask, source;
    u64 value, result;
};

// Sets of lanes.
struct Warp {
    unsigned alive, in_collective;
};

const Grid* grid;
Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP];
Fiber scheduler;
char* stacks;
bool reversed;

// The warp that is running, its threads, and those of them that have yet to get their turn.
Warp* warp;
Thread* lanes;
unsigned runnable;

struct Tally {
    unsigned arrived, passed_true;
} counting, counted;

sigjmp_buf escape;
thread_local bool in_kernel;

const char* fault_text;
void* fault_address;

// The report is printed after the jump: a signal's stack is too small for `fprintf`.
[[noreturn]] void fault(int status, const char* text, void* address = nullptr) {
    fault_text = text, fault_address = address;
    siglongjmp(escape, status);
}

void report_fault() {
    const File& at = *grid->file;
    char address[32] = "";
    if (fault_address) snprintf(address, sizeof address, " at %p", fault_address);
    fprintf(stderr, "cuda-sim: %s%s in kernel %s, block (%u, %u, %u), thread (%u, %u, %u)\n", fault_text, address,
            grid->kernel->name, at.block.x, at.block.y, at.block.z, at.thread.x, at.thread.y, at.thread.z);
}

#define EACH_LANE(lane, set) for (unsigned rest_ = set, lane; rest_ && (lane = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

// Passes straight to the warp's next lane, which halves the switches, or else to the scheduler.
inline void yield(Fiber& from) {
    if (!runnable) return from.switch_to(scheduler);
    unsigned lane = reversed ? WARP - 1 - __builtin_clz(runnable) : __builtin_ctz(runnable);
    runnable &= ~(1u << lane);
    grid->file->lane = lane;
    grid->file->thread = lanes[lane].index;
    from.switch_to(lanes[lane].fiber);
}

void thread_main() {
    grid->kernel->run(grid->arguments);
    warp->alive &= ~(1u << grid->file->lane);
    yield(lanes[grid->file->lane].fiber);
}

u64 collective(Collective kind, unsigned mask, u64 value, unsigned source) {
    unsigned lane = grid->file->lane;
    if (!(mask >> lane & 1)) fault(ILLEGAL_INSTRUCTION, "a lane is missing from its own mask");
    Thread& self = lanes[lane];
    self.kind = kind, self.mask = mask, self.value = value, self.source = source;
    warp->in_collective |= 1u << lane;
    yield(self.fiber);
    return self.result;
}

unsigned barrier(bool predicate, unsigned* arrived) {
    counting.arrived++, counting.passed_true += predicate;
    yield(lanes[grid->file->lane].fiber);
    if (arrived) *arrived = counted.arrived;
    return counted.passed_true;
}

void answer(Collective kind, unsigned group) {
    if (kind == Collective::Shuffle) {
        EACH_LANE(lane, group) {
            unsigned source = lanes[lane].source;
            lanes[lane].result = group >> source & 1 ? lanes[source].value : UNDEFINED;
        }
    } else if (kind == Collective::Ballot) {
        unsigned votes = 0;
        EACH_LANE(lane, group) votes |= lanes[lane].value << lane;
        EACH_LANE(lane, group) lanes[lane].result = votes;
    } else if (kind == Collective::Match) {
        EACH_LANE(lane, group) {
            lanes[lane].result = 0;
            EACH_LANE(other, group) lanes[lane].result |= unsigned(lanes[other].value == lanes[lane].value) << other;
        }
    }
}

// Completes each collective that all the living lanes of its mask have reached, and returns those lanes.
unsigned complete_collectives() {
    unsigned released = 0;
    for (unsigned left = warp->in_collective; left;) {
        const Thread& first = lanes[__builtin_ctz(left)];
        unsigned group = 0;
        EACH_LANE(lane, left & first.mask) group |= unsigned(lanes[lane].mask == first.mask && lanes[lane].kind == first.kind) << lane;
        left &= ~group;
        if (group == (first.mask & warp->alive)) {
            answer(first.kind, group);
            released |= group;
        }
    }
    warp->in_collective &= ~released;
    return released;
}

// Runs a warp until each of its lanes has exited or waits at the barrier.
void run_warp(unsigned number) {
    warp = &warps[number];
    lanes = &threads[number * WARP];
    for (runnable = warp->alive; runnable; runnable = complete_collectives()) yield(scheduler);
    if (warp->in_collective) fault(LAUNCH_TIMEOUT, "a warp collective waits for lanes that never reach it");
}

struct Bytes {
    void* start;
    size_t size;
};

// Static shared memory is the kernel file's thread-local storage, which exists once it has been used.
Bytes static_shared() {
    Bytes found{};
#ifdef __linux__
    Dl_info library;
    dladdr(grid->file, &library);
    found.start = library.dli_fbase;
    dl_iterate_phdr(
        [](dl_phdr_info* info, size_t, void* data) {
            Bytes& found = *static_cast<Bytes*>(data);
            if (info->dlpi_addr != reinterpret_cast<ElfW(Addr)>(found.start)) return 0;
            for (int i = 0; i < info->dlpi_phnum; i++) {
                if (info->dlpi_phdr[i].p_type == PT_TLS && info->dlpi_tls_data) found = {info->dlpi_tls_data, info->dlpi_phdr[i].p_memsz};
            }
            return 1;
        },
        &found);
#endif
    return found;
}

void run_block(unsigned count) {
    unsigned char* dynamic = grid->file->dynamic_shared;
    memset(dynamic, POISON, grid->shared_bytes + SHARED_GUARD);
    for (unsigned i = 0; i < count; i++) {
        // Stacks that all end at the same offset in a page would fight over a few cache sets.
        size_t stagger = i % 64 * 320;
        threads[i].fiber.prepare(stacks + i * STACK_BYTES + STACK_GUARD, STACK_BYTES - STACK_GUARD - stagger, thread_main);
    }
    unsigned warp_count = (count + WARP - 1) / WARP;
    for (unsigned i = 0; i < warp_count; i++) warps[i] = {count - i * WARP >= WARP ? ~0u : (1u << count % WARP) - 1, 0};
    do {
        counting = {};
        for (unsigned i = 0; i < warp_count; i++) run_warp(reversed ? warp_count - 1 - i : i);
        counted = counting;
    } while (counted.arrived);
    for (unsigned i = 0; i < SHARED_GUARD; i++) {
        if (dynamic[grid->shared_bytes + i] != POISON) fault(ILLEGAL_ADDRESS, "a write past the dynamic shared memory");
    }
}

Index unflatten(u64 number, Index size) {
    return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}

void run_blocks() {
    unsigned count = grid->threads.x * grid->threads.y * grid->threads.z;
    for (unsigned i = 0; i < count; i++) threads[i].index = unflatten(i, grid->threads);
    u64 blocks = u64(grid->blocks.x) * grid->blocks.y * grid->blocks.z;
    bool backwards = grid->order == Order::Reverse || (grid->order == Order::Mixed && grid->parity);
    Bytes shared{};
    for (u64 i = 0; i < blocks; i++) {
        reversed = backwards != (grid->order == Order::Mixed && i % 2);
        grid->file->block = unflatten(backwards ? blocks - 1 - i : i, grid->blocks);
        if (i < 2) shared = static_shared();
        if (shared.size) memset(shared.start, POISON, shared.size);
        run_block(count);
    }
}

struct sigaction earlier_actions[NSIG];

void on_signal(int signal, siginfo_t* info, void* context) {
    if (in_kernel) {
        if (signal == SIGFPE) fault(LAUNCH_FAILED, "an integer division by zero");
        // The alignment check traps with an illegal instruction.
        if (signal == SIGILL || signal == SIGTRAP) fault(MISALIGNED_ADDRESS, "a misaligned access");
        fault(ILLEGAL_ADDRESS, "an illegal access", info->si_addr);
    }
    const struct sigaction& earlier = earlier_actions[signal];
    if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(signal, info, context);
    sigaction(signal, &earlier, nullptr);
    raise(signal);
}

void set_up() {
    void* memory = mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) perror("cuda-sim: no memory for stacks"), abort();
    stacks = static_cast<char*>(memory);
    for (unsigned i = 0; i < MAX_THREADS; i++) mprotect(stacks + i * STACK_BYTES, STACK_GUARD, PROT_NONE);
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    for (int signal : signals) sigaction(signal, &action, &earlier_actions[signal]);
}

}  // namespace

int run_grid(const Grid& launch) {
    if (!stacks) set_up();
    grid = &launch;
    File& file = *launch.file;
    file.block_dim = launch.threads;
    file.grid_dim = launch.blocks;
    file.collective = collective;
    file.barrier = barrier;
    file.trap = [] { fault(LAUNCH_FAILED, "a trap"); };
    in_kernel = true;
    int status = sigsetjmp(escape, 0);
    if (!status) run_blocks();
    in_kernel = false;
    if (status) report_fault();
    return status;
}

}  // namespace sim
