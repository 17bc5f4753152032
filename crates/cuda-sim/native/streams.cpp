// Streams, events and graphs. Work runs as late as the rules allow: only when the host waits for it, or
// for something that was told to follow it. A missing wait therefore gives a wrong result.
#include <chrono>

#include "driver.h"

namespace sim {

// Polling must end, but not at once: every this many queries, the work runs.
constexpr unsigned QUERIES_PER_STEP = 3;

struct Point {
    Ref<Stream> stream;
    size_t count;

    bool is_reached() const { return stream->queued - stream->pending.size() >= count; }
};

using Time = std::chrono::steady_clock::time_point;

struct Event : Resource {
    bool timed = false;
    std::vector<Point> points;
    Ref<Time> time;
    unsigned queries = 0;
};

struct Graph : Resource {
    std::vector<Work> work;
};

struct Executable : Resource {
    std::vector<Work> work;
};

void Stream::push(Work work) {
    if (capturing) return captured.push_back(std::move(work));
    pending.push_back(std::move(work));
    queued++;
}

void Stream::run_to(size_t count) {
    while (queued - pending.size() < count) {
        Work work = std::move(pending.front());
        pending.pop_front();
        if (context->fault) continue;
        if (int status = work()) context->fault = status;
    }
}

Ref<Stream> stream_of(Handle handle) { return handle <= 2 ? current()->streams[0] : use<Stream>(handle); }

static Point end_of(const Ref<Stream>& stream) {
    stream->invalidated = stream->capturing;
    require(!stream->capturing, STREAM_CAPTURE_UNSUPPORTED);
    return {stream, stream->queued};
}

static void reach(const std::vector<Point>& points) {
    for (auto& point : points) point.stream->run_to(point.count);
}

static void wait(const std::vector<Point>& points) {
    reach(points);
    for (auto& point : points) require(!point.stream->context->fault, point.stream->context->fault);
}

static bool are_reached(const std::vector<Point>& points) {
    return std::all_of(points.begin(), points.end(), [](auto& point) { return point.is_reached(); });
}

static void query(const std::vector<Point>& points, unsigned& queries) {
    require(are_reached(points) || ++queries % QUERIES_PER_STEP == 0, NOT_READY);
    wait(points);
}

static void record(Event& event, const std::vector<Ref<Stream>>& streams) {
    require(event.context == streams[0]->context, INVALID_HANDLE);
    event.points.clear();
    event.queries = 0;
    event.time = std::make_shared<Time>();
    for (auto& stream : streams) {
        end_of(stream);
        stream->push([time = event.time] { return *time = Time::clock::now(), SUCCESS; });
        event.points.push_back(end_of(stream));
    }
}

static Work wait_for(Handle event) {
    return [points = find<Event>(event)->points] { return reach(points), SUCCESS; };
}

}  // namespace sim

using namespace sim;

EXPORT int cuStreamCreateWithPriority(Handle* handle, unsigned, int priority) {
    SIM_CALL(
        auto context = current();
        auto& streams = context->streams;
        auto is_gone = [](auto& stream) { return !stream->handle && stream->pending.empty(); };
        streams.erase(std::remove_if(streams.begin(), streams.end(), is_gone), streams.end());
        auto stream = streams.emplace_back(std::make_shared<Stream>());
        stream->priority = std::clamp(priority, GREATEST_PRIORITY, 0);
        for (auto& work : context->waits) stream->push(work);
        *handle = enrol(stream, context));
}

EXPORT int cuStreamDestroy_v2(Handle handle) { SIM_RELEASE(auto stream = find<Stream>(handle); stream->capturing = false; strike_off(*stream)); }
EXPORT int cuStreamGetCtx(Handle stream, Handle* context) { SIM_CALL(*context = stream_of(stream)->context->handle); }
EXPORT int cuStreamGetPriority(Handle stream, int* priority) { SIM_CALL(*priority = stream_of(stream)->priority); }
EXPORT int cuStreamQuery(Handle handle) { SIM_CALL(auto stream = stream_of(handle); query({end_of(stream)}, stream->queries)); }
EXPORT int cuStreamSynchronize(Handle stream) { SIM_CALL(wait({end_of(stream_of(stream))})); }
EXPORT int cuStreamWaitEvent(Handle stream, Handle event, unsigned) { SIM_CALL(end_of(stream_of(stream)).stream->push(wait_for(event))); }

EXPORT int cuEventCreate(Handle* handle, unsigned flags) {
    constexpr unsigned DISABLE_TIMING = 2;
    SIM_CALL(auto event = std::make_shared<Event>(); event->timed = !(flags & DISABLE_TIMING); *handle = enrol(event, current()));
}

EXPORT int cuEventDestroy_v2(Handle event) { SIM_RELEASE(strike_off(*find<Event>(event))); }
EXPORT int cuEventRecord(Handle event, Handle stream) { SIM_CALL(record(*use<Event>(event), {stream_of(stream)})); }
EXPORT int cuEventQuery(Handle handle) { SIM_CALL(auto event = use<Event>(handle); query(event->points, event->queries)); }
EXPORT int cuEventSynchronize(Handle event) { SIM_CALL(wait(use<Event>(event)->points)); }

EXPORT int cuEventElapsedTime(float* milliseconds, Handle first, Handle second) {
    SIM_CALL(
        auto start = use<Event>(first), end = use<Event>(second);
        require(start->timed && start->time && end->timed && end->time, INVALID_HANDLE);
        require(are_reached(start->points) && are_reached(end->points), NOT_READY);
        *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

EXPORT int cuCtxRecordEvent(Handle context, Handle event) { SIM_CALL(record(*use<Event>(event), find<Context>(context)->streams)); }

EXPORT int cuCtxWaitEvent(Handle handle, Handle event) {
    SIM_CALL(
        auto context = find<Context>(handle);
        context->refuse_capture();
        context->waits.push_back(wait_for(event));
        for (auto& stream : context->streams) stream->push(context->waits.back()));
}

EXPORT int cuStreamBeginCapture_v2(Handle handle, unsigned) {
    SIM_CALL(auto stream = use<Stream>(handle); require(!stream->capturing, ILLEGAL_STATE); stream->capturing = true);
}

EXPORT int cuStreamEndCapture(Handle stream_handle, Handle* handle) {
    SIM_CALL(
        auto stream = find<Stream>(stream_handle);
        require(std::exchange(stream->capturing, false), ILLEGAL_STATE);
        auto graph = std::make_shared<Graph>();
        graph->work.swap(stream->captured);
        require(!std::exchange(stream->invalidated, false), STREAM_CAPTURE_INVALIDATED);
        *handle = enrol(graph, stream->context));
}

EXPORT int cuGraphInstantiateWithFlags(Handle* handle, Handle graph, unsigned long long) {
    SIM_CALL(auto executable = std::make_shared<Executable>(); executable->work = use<Graph>(graph)->work; *handle = enrol(executable, current()));
}

EXPORT int cuGraphLaunch(Handle executable, Handle stream) { SIM_CALL(for (auto& work : use<Executable>(executable)->work) stream_of(stream)->push(work)); }
EXPORT int cuGraphDestroy(Handle graph) { SIM_RELEASE(strike_off(*find<Graph>(graph))); }
EXPORT int cuGraphExecDestroy(Handle executable) { SIM_RELEASE(strike_off(*find<Executable>(executable))); }
