// The simulated driver's state. One lock guards all of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "grid.h"
#include "status.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace sim {

// Handles are numbers that are never reused, so a stale one is always caught.
using Handle = uintptr_t;
using Address = unsigned long long;
template <class T> using Ref = std::shared_ptr<T>;

constexpr int DEVICES = 2;
constexpr int GREATEST_PRIORITY = -5;
constexpr size_t TOTAL_MEMORY = size_t(16) << 30;
constexpr unsigned DEFAULT_SHARED = 48 << 10;

// What a host thread has made and not yet released.
struct Account {
    size_t resources = 0, device_bytes = 0;
};

enum CaptureMode : unsigned { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE };

// Tests run side by side, so each of a test's controls acts on its own thread alone.
struct HostThread {
    std::vector<Handle> contexts;
    Ref<Account> account = std::make_shared<Account>();
    size_t memory_limit = TOTAL_MEMORY;
    Order order = Order::Mixed;
    unsigned capture_mode = GLOBAL_MODE;
    bool logging = false;
    std::vector<const char*> log;
    // Counts down to the call that fails; 0 if none will.
    size_t calls_to_failure = 0;
    int failure = SUCCESS;
};

struct Context;

struct Resource {
    Handle handle = 0;
    Ref<Context> context;
    Ref<Account> account;
    virtual ~Resource() = default;
};

// Work that has been queued. It returns the status of a fault, or 0.
using Work = std::function<int()>;

struct Node {
    Work work;
    // The indices of the nodes that it follows.
    std::vector<size_t> after;
};

struct Capture {
    Handle origin;
    unsigned mode;
    const HostThread* thread;
    bool invalidated = false, ended = false;
    std::vector<Node> nodes;

    // Ruins the capture, and fails.
    [[noreturn]] void ruin(int status);
};

struct Stream : Resource {
    int priority = 0;
    std::deque<Work> pending;
    size_t queued = 0, launches = 0;
    Ref<Capture> capture;
    // The captured nodes that its next one follows.
    std::vector<size_t> tips;
    unsigned queries = 0;

    void push(Work work);
    // Runs the first `count` pieces of work that were ever queued, and nothing that they do not wait for.
    void run_to(size_t count);
};

struct Context : Resource {
    int device = 0, fault = SUCCESS;
    unsigned flags = 0, cache_config = 0, retains = 0;
    size_t limits[7] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0};
    size_t device_bytes = 0, memory_limit = TOTAL_MEMORY;
    std::vector<Handle> peers;
    // The first is the legacy stream. A destroyed stream stays until its work has run.
    std::vector<Ref<Stream>> streams;
    // What every stream, even a later one, has been told to wait for.
    std::vector<Work> waits;

    // Fails, and ruins the captures, if any stream is under capture.
    void refuse_capture();
    // Likewise for an allocation or a wait, which only the captures' modes and the thread's can forbid.
    void refuse_unsafe_call();
    void synchronize();
};

HostThread& host();
std::map<Handle, Ref<Resource>>& resources();

[[noreturn]] inline void fail(int status) { throw status; }

inline void require(bool condition, int status = INVALID_VALUE) {
    if (!condition) fail(status);
}

Handle enrol(const Ref<Resource>& resource, const Ref<Context>& context);
void strike_off(Resource& resource);

template <class T> Ref<T> find(Handle handle, int status = INVALID_HANDLE) {
    auto entry = resources().find(handle);
    auto found = entry == resources().end() ? nullptr : std::dynamic_pointer_cast<T>(entry->second);
    require(found != nullptr, status);
    return found;
}

// Like `find`, but fails if the resource's context has had a fault.
template <class T> Ref<T> use(Handle handle) {
    auto found = find<T>(handle);
    require(!found->context->fault, found->context->fault);
    return found;
}

// The current context, which has had no fault.
Ref<Context> current();
// A stream, or the current context's legacy stream for the handles 0, 1 and 2.
Ref<Stream> stream_of(Handle handle);
// Fails if a kernel has written just outside an allocation.
int check_guards();
// Makes a module's variable memory that copies and fills accept.
void add_global(char* start, size_t size);
int attribute_of(int device, int attribute);

// A call that releases something still does so when it is told to fail: no caller could do better.
enum class Kind { Plain, Release, BeforeInit };
int call(const char* name, Kind kind, void (*body)(void*), void* closure);

template <class Body> int call(const char* name, Kind kind, Body body) {
    return call(name, kind, [](void* closure) { (*static_cast<Body*>(closure))(); }, &body);
}

}  // namespace sim

#define SIM_CALL_AS(kind, ...) return sim::call(__func__, sim::Kind::kind, [&] { __VA_ARGS__; })
#define SIM_CALL(...) SIM_CALL_AS(Plain, __VA_ARGS__)
#define SIM_RELEASE(...) SIM_CALL_AS(Release, __VA_ARGS__)
