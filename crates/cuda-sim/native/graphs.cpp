// Capture and replay. A graph's nodes run in the order that is furthest from that of their capture.
#include "driver.h"

namespace sim {

struct Graph : Resource {
    std::vector<Work> work;
};

struct Executable : Resource {
    std::vector<Work> work;
};

// Appends the work of these nodes, the latest first, each after that of the nodes it follows.
static void schedule(std::vector<Node>& nodes, std::vector<size_t> indices, std::vector<Work>& work) {
    std::sort(indices.rbegin(), indices.rend());
    for (size_t index : indices) {
        if (!nodes[index].work) continue;
        schedule(nodes, nodes[index].after, work);
        work.push_back(std::exchange(nodes[index].work, nullptr));
    }
}

static Handle end_capture(Stream& origin) {
    auto capture = origin.capture;
    require(capture != nullptr, ILLEGAL_STATE);
    if (capture->origin != origin.handle) capture->ruin(STREAM_CAPTURE_UNMATCHED);
    auto graph = std::make_shared<Graph>();
    auto nodes = std::move(capture->nodes);
    schedule(nodes, origin.tips, graph->work);
    capture->ended = true;
    for (auto& stream : origin.context->streams) {
        if (stream->capture == capture) stream->capture = nullptr, stream->tips.clear();
    }
    require(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    require(graph->work.size() == nodes.size(), STREAM_CAPTURE_UNJOINED);
    return enrol(graph, origin.context);
}

}  // namespace sim

using namespace sim;

EXPORT int cuStreamBeginCapture_v2(Handle handle, unsigned mode) {
    SIM_CALL(
        auto stream = use<Stream>(handle);
        require(mode <= RELAXED_MODE);
        require(!stream->capture, ILLEGAL_STATE);
        stream->capture = std::make_shared<Capture>(Capture{handle, mode, &host()}));
}

EXPORT int cuStreamEndCapture(Handle stream, Handle* graph) { SIM_CALL(*graph = end_capture(*find<Stream>(stream))); }

EXPORT int cuStreamIsCapturing(Handle stream, unsigned* status) {
    SIM_CALL(auto capture = stream_of(stream)->capture; *status = !capture ? 0 : capture->invalidated ? 2 : 1);
}

EXPORT int cuThreadExchangeStreamCaptureMode(unsigned* mode) { SIM_CALL(require(*mode <= RELAXED_MODE); std::swap(*mode, host().capture_mode)); }

EXPORT int cuGraphInstantiateWithFlags(Handle* handle, Handle graph, unsigned long long) {
    SIM_CALL(auto executable = std::make_shared<Executable>(); executable->work = use<Graph>(graph)->work; *handle = enrol(executable, current()));
}

EXPORT int cuGraphLaunch(Handle executable, Handle stream) { SIM_CALL(for (auto& work : use<Executable>(executable)->work) stream_of(stream)->push(work)); }
EXPORT int cuGraphDestroy(Handle graph) { SIM_RELEASE(strike_off(*find<Graph>(graph))); }
EXPORT int cuGraphExecDestroy(Handle executable) { SIM_RELEASE(strike_off(*find<Executable>(executable))); }
