// Devices and contexts.
#include "driver.h"

namespace sim {

static Handle primaries[DEVICES];

static int checked(int device) {
    require(device >= 0 && device < DEVICES, INVALID_DEVICE);
    return device;
}

// Device 0 has compute capability 9.0 and device 1 has 7.5, so both cubins and PTX get chosen. Both have
// few multiprocessors, so that grids sized to fill the device stay small.
int attribute_of(int device, int attribute) {
    bool old = checked(device) == 1;
    switch (attribute) {
        case 1: case 2: case 3: return MAX_THREADS;      // threads in a block; its width and height
        case 4: return 64;                               // its depth
        case 5: return INT32_MAX;                        // the grid's width
        case 6: case 7: return 65535;                    // its height and depth
        case 8: return DEFAULT_SHARED;
        case 9: case 12: case 82: return 65536;          // constant memory; registers
        case 10: return WARP;
        case 13: case 36: return 1000000;                // clocks
        case 16: return 4;                               // multiprocessors
        case 33: return device;                          // PCI bus
        case 37: return 256;                             // memory bus
        case 38: return 4 << 20;                         // L2
        case 39: return old ? 1024 : 2048;               // threads in a multiprocessor
        case 40: return 2;                               // copy engines
        case 75: return old ? 7 : 9;
        case 76: return old ? 5 : 0;
        case 81: return old ? 65536 : MAX_SHARED + 1024; // shared memory in a multiprocessor
        case 97: return old ? 65536 : MAX_SHARED;        // and in a block that opts in
        case 95: return 1;                               // cooperative launches
        case 106: return old ? 16 : 32;                  // blocks in a multiprocessor
        case 120: return !old;                           // clusters
    }
    require(attribute > 0 && attribute < 148);
    return 0;
}

// The context with this handle, or the current one for null.
static Ref<Context> context_of(Handle handle) {
    if (handle) return find<Context>(handle, INVALID_CONTEXT);
    require(!host().contexts.empty(), INVALID_CONTEXT);
    return find<Context>(host().contexts.back(), CONTEXT_IS_DESTROYED);
}

Ref<Context> current() {
    auto context = context_of(0);
    require(!context->fault, context->fault);
    return context;
}

static Handle create_context(int device, unsigned flags) {
    constexpr unsigned SCHEDULING = 7, ALL_FLAGS = 0xff;
    require(flags <= ALL_FLAGS && __builtin_popcount(flags & SCHEDULING) <= 1);
    auto context = std::make_shared<Context>();
    context->device = checked(device);
    context->flags = flags;
    auto legacy = context->streams.emplace_back(std::make_shared<Stream>());
    legacy->context = context;
    legacy->handle = 1;
    return enrol(context, nullptr);
}

// Whatever is left in the context stays on the books, where it shows as a leak.
static void destroy_context(Context& context) {
    for (auto& stream : context.streams) stream->pending.clear();
    context.streams.clear();
    context.waits.clear();
    context.fault = CONTEXT_IS_DESTROYED;
    strike_off(context);
}

template <class Filter> static void ruin_captures(Context& context, Filter is_affected) {
    bool any = false;
    for (auto& stream : context.streams) {
        if (stream->capture && is_affected(*stream->capture)) any = stream->capture->invalidated = true;
    }
    require(!any, STREAM_CAPTURE_UNSUPPORTED);
}

void Context::refuse_capture() {
    ruin_captures(*this, [](Capture&) { return true; });
}

// On a GPU the captures of other contexts count too, but tests run side by side.
void Context::refuse_unsafe_call() {
    unsigned own = host().capture_mode;
    ruin_captures(*this, [=](Capture& capture) {
        if (own == RELAXED_MODE) return false;
        return capture.thread == &host() ? capture.mode != RELAXED_MODE : own == GLOBAL_MODE && capture.mode == GLOBAL_MODE;
    });
}

void Context::synchronize() {
    refuse_capture();
    // Newest first, which is the order least likely to hide a missing wait.
    for (size_t i = streams.size(); i--;) streams[i]->run_to(streams[i]->queued);
    require(!fault, fault);
}

}  // namespace sim

using namespace sim;

struct Uuid {
    unsigned char bytes[16];
};

EXPORT int cuDeviceGetCount(int* count) { SIM_CALL(*count = DEVICES); }
EXPORT int cuDeviceGet(int* device, int ordinal) { SIM_CALL(*device = checked(ordinal)); }
EXPORT int cuDeviceGetName(char* name, int size, int device) { SIM_CALL(snprintf(name, size, "Simulated GPU %d", checked(device))); }
EXPORT int cuDeviceGetUuid_v2(Uuid* uuid, int device) { SIM_CALL(memset(uuid, 1 + checked(device), sizeof *uuid)); }
EXPORT int cuDeviceTotalMem_v2(size_t* bytes, int device) { SIM_CALL(checked(device); *bytes = TOTAL_MEMORY); }
EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) { SIM_CALL(*value = attribute_of(device, attribute)); }
EXPORT int cuDeviceCanAccessPeer(int* can, int device, int peer) { SIM_CALL(*can = checked(device) != checked(peer)); }

EXPORT int cuDevicePrimaryCtxRetain(Handle* context, int device) {
    SIM_CALL(
        Handle& primary = primaries[checked(device)];
        if (!primary) primary = create_context(device, 0);
        context_of(*context = primary)->retains++);
}

EXPORT int cuDevicePrimaryCtxRelease_v2(int device) {
    SIM_RELEASE(
        auto context = find<Context>(primaries[checked(device)], INVALID_CONTEXT);
        if (--context->retains == 0) destroy_context(*context), primaries[device] = 0);
}

EXPORT int cuCtxCreate_v2(Handle* context, unsigned flags, int device) {
    SIM_CALL(host().contexts.push_back(*context = create_context(device, flags)));
}

EXPORT int cuCtxDestroy_v2(Handle handle) {
    SIM_RELEASE(
        auto context = find<Context>(handle, INVALID_CONTEXT);
        require(!context->retains, INVALID_CONTEXT);
        destroy_context(*context);
        auto& stack = host().contexts;
        if (!stack.empty() && stack.back() == handle) stack.pop_back());
}

EXPORT int cuCtxGetCurrent(Handle* context) { SIM_CALL(*context = host().contexts.empty() ? 0 : host().contexts.back()); }
EXPORT int cuCtxPushCurrent_v2(Handle context) { SIM_CALL(host().contexts.push_back(find<Context>(context, INVALID_CONTEXT)->handle)); }

EXPORT int cuCtxPopCurrent_v2(Handle* context) {
    SIM_CALL(
        auto& stack = host().contexts;
        require(!stack.empty(), INVALID_CONTEXT);
        if (context) *context = stack.back();
        stack.pop_back());
}

EXPORT int cuCtxSetCurrent(Handle context) {
    SIM_CALL(
        auto& stack = host().contexts;
        if (context) context_of(context);
        if (!stack.empty()) stack.pop_back();
        if (context) stack.push_back(context));
}

EXPORT int cuCtxGetDevice(int* device) { SIM_CALL(*device = context_of(0)->device); }
EXPORT int cuCtxGetFlags(unsigned* flags) { SIM_CALL(*flags = context_of(0)->flags); }
EXPORT int cuCtxGetId(Handle context, unsigned long long* id) { SIM_CALL(*id = context_of(context)->handle); }
EXPORT int cuCtxGetApiVersion(Handle context, unsigned* version) { SIM_CALL(context_of(context); *version = 3020); }
EXPORT int cuCtxGetStreamPriorityRange(int* least, int* greatest) { SIM_CALL(current(); *least = 0; *greatest = GREATEST_PRIORITY); }
EXPORT int cuCtxGetCacheConfig(unsigned* config) { SIM_CALL(*config = current()->cache_config); }
EXPORT int cuCtxSetCacheConfig(unsigned config) { SIM_CALL(require(config < 4); current()->cache_config = config); }
EXPORT int cuCtxSynchronize() { SIM_CALL(current()->synchronize()); }

static size_t& limit_of(unsigned limit) {
    require(limit < std::size(current()->limits), UNSUPPORTED_LIMIT);
    return current()->limits[limit];
}

EXPORT int cuCtxGetLimit(size_t* value, unsigned limit) { SIM_CALL(*value = limit_of(limit)); }
EXPORT int cuCtxSetLimit(unsigned limit, size_t value) { SIM_CALL(current()->refuse_capture(); limit_of(limit) = value); }

EXPORT int cuCtxEnablePeerAccess(Handle peer, unsigned) {
    SIM_CALL(
        auto& peers = current()->peers;
        require(context_of(peer)->device != current()->device, PEER_ACCESS_UNSUPPORTED);
        require(!std::count(peers.begin(), peers.end(), peer), PEER_ACCESS_ALREADY_ENABLED);
        peers.push_back(peer));
}

EXPORT int cuCtxDisablePeerAccess(Handle peer) {
    SIM_CALL(
        auto& peers = current()->peers;
        auto at = std::find(peers.begin(), peers.end(), peer);
        require(at != peers.end(), PEER_ACCESS_NOT_ENABLED);
        peers.erase(at));
}
