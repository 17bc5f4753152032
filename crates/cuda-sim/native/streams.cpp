// Streams and events. Work runs as late as the rules allow: only when the host waits for it, or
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
    // Set if it was last recorded under capture.
    Ref<Capture> capture;
    std::vector<size_t> tips;
};

void Capture::ruin(int status) {
    invalidated = true;
    fail(status);
}

void Stream::push(Work work) {
    if (capture) {
        require(!capture->invalidated, STREAM_CAPTURE_INVALIDATED);
        capture->nodes.push_back({std::move(work), std::exchange(tips, {capture->nodes.size()})});
        return;
    }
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
    if (stream->capture) stream->capture->ruin(STREAM_CAPTURE_UNSUPPORTED);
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
    event.capture = nullptr;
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

static void record_on(Event& event, const Ref<Stream>& stream) {
    if (!stream->capture) return record(event, {stream});
    event.points.clear();
    event.capture = stream->capture;
    event.tips = stream->tips;
}

// A captured event draws the stream into its capture.
static void follow(Stream& stream, Handle handle) {
    auto event = find<Event>(handle);
    if (!event->capture) {
        if (stream.capture) stream.capture->ruin(STREAM_CAPTURE_ISOLATION);
        return stream.push(wait_for(handle));
    }
    require(!event->capture->ended, CAPTURED_EVENT);
    if (stream.capture && stream.capture != event->capture) stream.capture->ruin(STREAM_CAPTURE_MERGE);
    stream.capture = event->capture;
    stream.tips.insert(stream.tips.end(), event->tips.begin(), event->tips.end());
}

// An event or a stream that the host is about to wait for or ask about.
static Ref<Event> watched_event(Handle handle) {
    auto event = use<Event>(handle);
    if (event->capture) event->capture->ruin(CAPTURED_EVENT);
    event->context->refuse_unsafe_call();
    return event;
}

static Ref<Stream> watched_stream(Handle handle) {
    auto stream = stream_of(handle);
    stream->context->refuse_unsafe_call();
    return stream;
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

EXPORT int cuStreamDestroy_v2(Handle handle) { SIM_RELEASE(auto stream = find<Stream>(handle); stream->capture = nullptr; strike_off(*stream)); }
EXPORT int cuStreamGetCtx(Handle stream, Handle* context) { SIM_CALL(*context = stream_of(stream)->context->handle); }
EXPORT int cuStreamGetPriority(Handle stream, int* priority) { SIM_CALL(*priority = stream_of(stream)->priority); }
EXPORT int cuStreamQuery(Handle handle) { SIM_CALL(auto stream = watched_stream(handle); query({end_of(stream)}, stream->queries)); }
EXPORT int cuStreamSynchronize(Handle stream) { SIM_CALL(wait({end_of(watched_stream(stream))})); }
EXPORT int cuStreamWaitEvent(Handle stream, Handle event, unsigned) { SIM_CALL(follow(*stream_of(stream), event)); }

EXPORT int cuEventCreate(Handle* handle, unsigned flags) {
    constexpr unsigned DISABLE_TIMING = 2;
    SIM_CALL(auto event = std::make_shared<Event>(); event->timed = !(flags & DISABLE_TIMING); *handle = enrol(event, current()));
}

EXPORT int cuEventDestroy_v2(Handle event) { SIM_RELEASE(strike_off(*find<Event>(event))); }
EXPORT int cuEventRecord(Handle event, Handle stream) { SIM_CALL(record_on(*use<Event>(event), stream_of(stream))); }
EXPORT int cuEventQuery(Handle handle) { SIM_CALL(auto event = watched_event(handle); query(event->points, event->queries)); }
EXPORT int cuEventSynchronize(Handle event) { SIM_CALL(wait(watched_event(event)->points)); }

EXPORT int cuEventElapsedTime(float* milliseconds, Handle first, Handle second) {
    SIM_CALL(
        auto start = use<Event>(first), end = use<Event>(second);
        require(start->timed && start->time && end->timed && end->time, INVALID_HANDLE);
        require(are_reached(start->points) && are_reached(end->points), NOT_READY);
        *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count());
}

EXPORT int cuCtxRecordEvent(Handle handle, Handle event) {
    SIM_CALL(auto context = find<Context>(handle); context->refuse_capture(); record(*use<Event>(event), context->streams));
}

EXPORT int cuCtxWaitEvent(Handle handle, Handle event) {
    SIM_CALL(
        auto context = find<Context>(handle);
        context->refuse_capture();
        context->waits.push_back(wait_for(event));
        for (auto& stream : context->streams) stream->push(context->waits.back()));
}
