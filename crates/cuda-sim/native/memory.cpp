// Memory. Each allocation is poisoned, and lies between inaccessible pages with its end as near to the
// upper one as alignment allows. A free takes effect after the work that its context has queued, as on a
// GPU, but does not run that work. The pages then stay inaccessible for a while.
#include <sys/mman.h>

#include "driver.h"

namespace sim {

constexpr size_t ALIGNMENT = 256;
// A multiple of every system's page size.
constexpr size_t GUARD = 64 << 10;
// Poison makes pages real, so the middle of a huge allocation goes without.
constexpr size_t MAX_POISON = 64 << 20;
constexpr size_t QUARANTINE = 256;

struct Mapping {
    char* start;
    size_t size;
};

struct Allocation : Resource {
    Mapping mapping;
    char* start;
    size_t size;
    bool on_host, is_mapped = true;

    char* padded_end() const { return mapping.start + mapping.size - GUARD; }
};

static auto& allocations = *new std::map<Address, Ref<Allocation>>;
static auto& globals = *new std::map<Address, Ref<Allocation>>;
static auto& quarantine = *new std::deque<Mapping>;

static char* pointer(Address address) { return reinterpret_cast<char*>(address); }
static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static size_t free_bytes(const Context& context) {
    auto left = [](size_t limit, size_t used) { return limit - std::min(limit, used); };
    return std::min(left(host().memory_limit, host().account->device_bytes), left(context.memory_limit, context.device_bytes));
}

static Address allocate(size_t size, bool on_host) {
    auto context = current();
    context->refuse_unsafe_call();
    require(size > 0);
    require(size <= TOTAL_MEMORY && (on_host || size <= free_bytes(*context)), OUT_OF_MEMORY);
    size_t padded = round_up(size, ALIGNMENT), pages = round_up(padded + ALIGNMENT, GUARD);
    void* mapped = mmap(nullptr, pages + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(mapped != MAP_FAILED, OUT_OF_MEMORY);
    auto allocation = std::make_shared<Allocation>();
    allocation->mapping = {static_cast<char*>(mapped), pages + 2 * GUARD};
    char* start = allocation->start = allocation->padded_end() - padded;
    allocation->size = size;
    allocation->on_host = on_host;
    mprotect(allocation->mapping.start + GUARD, pages, PROT_READ | PROT_WRITE);
    size_t poisoned = std::min(padded, MAX_POISON);
    memset(start - ALIGNMENT, POISON, ALIGNMENT + poisoned);
    if (poisoned < padded) memset(start + padded - poisoned, POISON, poisoned);
    if (!on_host) host().account->device_bytes += size, context->device_bytes += size;
    enrol(allocations[Address(start)] = allocation, context);
    return Address(start);
}

// Unmaps an allocation when its last holder lets go.
struct Freeing {
    Ref<Allocation> allocation;

    ~Freeing() {
        allocation->is_mapped = false;
        auto [start, size] = quarantine.emplace_back(allocation->mapping);
        mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
        if (quarantine.size() > QUARANTINE) munmap(quarantine.front().start, quarantine.front().size), quarantine.pop_front();
    }
};

static void release(Address address, bool on_host) {
    auto entry = allocations.find(address);
    require(entry != allocations.end() && entry->second->on_host == on_host);
    auto allocation = entry->second;
    auto context = allocation->context;
    context->refuse_unsafe_call();
    allocations.erase(entry);
    strike_off(*allocation);
    Ref<Freeing> freeing(new Freeing{allocation});
    if (on_host) return;
    allocation->account->device_bytes -= allocation->size, context->device_bytes -= allocation->size;
    for (auto& stream : context->streams) {
        if (!stream->pending.empty()) stream->pending.back() = [work = std::move(stream->pending.back()), freeing] { return work(); };
    }
}

void add_global(char* start, size_t size) {
    auto global = globals[Address(start)] = std::make_shared<Allocation>();
    global->start = start, global->size = size, global->on_host = false;
}

int check_guards() {
    static const std::string intact(ALIGNMENT, POISON);
    for (auto& [address, allocation] : allocations) {
        char *before = allocation->start - ALIGNMENT, *after = allocation->start + allocation->size;
        size_t slack = allocation->padded_end() - after;
        if (!memcmp(before, intact.data(), ALIGNMENT) && !memcmp(after, intact.data(), slack)) continue;
        fprintf(stderr, "cuda-sim: a write just outside the %zu bytes at %#llx\n", allocation->size, address);
        memset(before, POISON, ALIGNMENT), memset(after, POISON, slack);
        return ILLEGAL_ADDRESS;
    }
    return SUCCESS;
}

// The allocation that holds all these bytes, or null.
static Ref<Allocation> holder(Address address, size_t size, bool on_host) {
    for (auto all : {&allocations, &globals}) {
        auto entry = all->upper_bound(address);
        if (entry == all->begin()) continue;
        auto& [start, allocation] = *--entry;
        if (allocation->on_host == on_host && size <= allocation->size && address - start <= allocation->size - size) return allocation;
    }
    return nullptr;
}

// Queues `work`, which becomes a fault if either allocation is freed before it runs.
static void queue(Handle stream, const Ref<Allocation>& to, const Ref<Allocation>& from, std::function<void()> work) {
    require(to && from);
    stream_of(stream)->push([=] {
        if (to->is_mapped && from->is_mapped) return work(), SUCCESS;
        fprintf(stderr, "cuda-sim: memory was freed before a copy or fill that uses it had run\n");
        return ILLEGAL_ADDRESS;
    });
}

static void copy(Address to, bool to_host, Address from, bool from_host, size_t size, Handle handle) {
    auto target = holder(to, size, to_host), source = holder(from, size, from_host);
    if (target && source) return queue(handle, target, source, [=] { memcpy(pointer(to), pointer(from), size); });
    // A copy with pageable memory is done before the call returns.
    require(target ? from_host : source && to_host);
    auto stream = stream_of(handle);
    stream->run_to(stream->queued);
    memcpy(pointer(to), pointer(from), size);
}

}  // namespace sim

using namespace sim;

EXPORT int cuMemAlloc_v2(Address* address, size_t size) { SIM_CALL(*address = allocate(size, false)); }
EXPORT int cuMemHostAlloc(Address* address, size_t size, unsigned) { SIM_CALL(*address = allocate(size, true)); }
EXPORT int cuMemFree_v2(Address address) { SIM_RELEASE(release(address, false)); }
EXPORT int cuMemFreeHost(Address address) { SIM_RELEASE(release(address, true)); }

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) { SIM_CALL(*free = free_bytes(*current()); *total = TOTAL_MEMORY); }
EXPORT int sim_leave_free(Handle handle, size_t bytes) {
    SIM_CALL(auto context = find<Context>(handle); context->memory_limit = std::min(context->device_bytes + std::min(bytes, TOTAL_MEMORY), TOTAL_MEMORY));
}

EXPORT int cuMemcpyHtoDAsync_v2(Address to, Address from, size_t size, Handle stream) { SIM_CALL(copy(to, false, from, true, size, stream)); }
EXPORT int cuMemcpyDtoHAsync_v2(Address to, Address from, size_t size, Handle stream) { SIM_CALL(copy(to, true, from, false, size, stream)); }
EXPORT int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Handle stream) { SIM_CALL(copy(to, false, from, false, size, stream)); }

EXPORT int cuMemcpyPeerAsync(Address to, Handle, Address from, Handle, size_t size, Handle stream) {
    SIM_CALL(copy(to, false, from, false, size, stream));
}

EXPORT int cuMemsetD8Async(Address to, unsigned char value, size_t size, Handle stream) {
    SIM_CALL(auto target = holder(to, size, false); queue(stream, target, target, [=] { memset(pointer(to), value, size); }));
}
