// The way into every call, and the controls that tests have over it.
#include "driver.h"

namespace sim {

static std::mutex big_lock;
static bool initialised;

HostThread& host() {
    // It is never destroyed, since other thread-local destructors may still call the driver.
    thread_local HostThread* state = [] {
        auto state = new HostThread;
        std::string order = getenv("CUDA_SIM_ORDER") ?: "";
        state->order = order == "forward" ? Order::Forward : order == "reverse" ? Order::Reverse : Order::Mixed;
        return state;
    }();
    return *state;
}

std::map<Handle, Ref<Resource>>& resources() {
    static auto all = new std::map<Handle, Ref<Resource>>;
    return *all;
}

Handle enrol(const Ref<Resource>& resource, const Ref<Context>& context) {
    static Handle last = 0x1000;
    resource->handle = last += 0x10;
    resource->context = context;
    resource->account = host().account;
    resource->account->resources++;
    resources()[last] = resource;
    return last;
}

void strike_off(Resource& resource) {
    resource.account->resources--;
    resources().erase(std::exchange(resource.handle, 0));
}

int call(const char* name, Kind kind, void (*body)(void*), void* closure) {
    HostThread& thread = host();
    if (thread.logging) thread.log.push_back(name);
    bool injected = thread.calls_to_failure && --thread.calls_to_failure == 0;
    std::lock_guard<std::mutex> guard(big_lock);
    try {
        require(initialised || kind == Kind::BeforeInit, NOT_INITIALIZED);
        if (!injected || kind == Kind::Release) body(closure);
        if (injected && is_sticky(thread.failure)) current()->fault = thread.failure;
    } catch (int status) {
        if (!injected) return status;
    }
    return injected ? thread.failure : SUCCESS;
}

}  // namespace sim

using namespace sim;

EXPORT int cuInit(unsigned flags) { SIM_CALL_AS(BeforeInit, require(flags == 0); initialised = true); }

EXPORT int cuDriverGetVersion(int* version) {
    SIM_CALL_AS(BeforeInit, *version = atoi(getenv("CUDA_SIM_DRIVER_VERSION") ?: "13000"));
}

EXPORT int cuGetErrorName(int status, const char** out) {
#define SIM_NAME(name, code, text) if (status == code) return *out = "CUDA_ERROR_" #name, SUCCESS;
    SIM_STATUSES(SIM_NAME)
    return *out = nullptr, INVALID_VALUE;
}

EXPORT int cuGetErrorString(int status, const char** out) {
#define SIM_TEXT(name, code, text) if (status == code) return *out = text, SUCCESS;
    SIM_STATUSES(SIM_TEXT)
    return *out = nullptr, INVALID_VALUE;
}

EXPORT void sim_fail_call(size_t number, int status) { host().calls_to_failure = number, host().failure = status; }
EXPORT void sim_limit_memory(size_t bytes) { host().memory_limit = std::min(bytes, TOTAL_MEMORY); }
EXPORT int sim_swap_order(int order) { return int(std::exchange(host().order, Order(order))); }

EXPORT void sim_start_log() { host().logging = true, host().log.clear(); }

EXPORT const char* const* sim_stop_log(size_t* count) {
    host().logging = false;
    *count = host().log.size();
    return host().log.data();
}

EXPORT size_t sim_live_resources() {
    std::lock_guard<std::mutex> guard(big_lock);
    return host().account->resources;
}
