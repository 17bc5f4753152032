// Memory. Each allocation is poisoned, and lies between inaccessible pages with its end as near to the
// upper one as alignment allows. Freeing does not wait, and the pages then stay inaccessible for a while.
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
    bool on_host;

    char* padded_end() const { return mapping.start + mapping.size - GUARD; }
};

static auto& allocations = *new std::map<Address, Ref<Allocation>>;
static auto& quarantine = *new std::deque<Mapping>;

static char* pointer(Address address) { return reinterpret_cast<char*>(address); }
static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static Address allocate(size_t size, bool on_host) {
    auto context = current();
    require(size > 0);
    size_t& used = host().account->device_bytes;
    require(size <= TOTAL_MEMORY && (on_host || used + size <= host().memory_limit), OUT_OF_MEMORY);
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
    if (!on_host) used += size;
    enrol(allocations[Address(start)] = allocation, context);
    return Address(start);
}

static void release(Address address, bool on_host) {
    auto entry = allocations.find(address);
    require(entry != allocations.end() && entry->second->on_host == on_host);
    auto allocation = entry->second;
    allocation->context->refuse_capture();
    allocations.erase(entry);
    if (!on_host) allocation->account->device_bytes -= allocation->size;
    strike_off(*allocation);
    auto [start, size] = quarantine.emplace_back(allocation->mapping);
    mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    if (quarantine.size() > QUARANTINE) munmap(quarantine.front().start, quarantine.front().size), quarantine.pop_front();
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
    auto entry = allocations.upper_bound(address);
    if (entry == allocations.begin()) return nullptr;
    auto& [start, allocation] = *--entry;
    bool holds = allocation->on_host == on_host && size <= allocation->size && address - start <= allocation->size - size;
    return holds ? allocation : nullptr;
}

// Queues `work`, which becomes a fault if either allocation is freed before it runs.
static void queue(Handle stream, const Ref<Allocation>& to, const Ref<Allocation>& from, std::function<void()> work) {
    require(to && from);
    stream_of(stream)->push([=] {
        if (to->handle && from->handle) return work(), SUCCESS;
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

EXPORT int cuMemGetInfo_v2(size_t* free, size_t* total) {
    SIM_CALL(current(); *total = TOTAL_MEMORY; *free = host().memory_limit - std::min(host().memory_limit, host().account->device_bytes));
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
