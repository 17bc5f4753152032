// The driver's status codes that the simulator gives.
#pragma once

#define SIM_STATUSES(X)                                                       \
    X(INVALID_VALUE, 1, "invalid argument")                                   \
    X(OUT_OF_MEMORY, 2, "out of memory")                                      \
    X(NOT_INITIALIZED, 3, "initialization error")                             \
    X(INVALID_DEVICE, 101, "invalid device ordinal")                          \
    X(INVALID_CONTEXT, 201, "invalid device context")                         \
    X(UNSUPPORTED_LIMIT, 215, "the limit is not supported")                   \
    X(PEER_ACCESS_UNSUPPORTED, 217, "peer access is not supported")           \
    X(INVALID_PTX, 218, "the PTX does not compile")                           \
    X(INVALID_HANDLE, 400, "invalid resource handle")                         \
    X(ILLEGAL_STATE, 401, "the resource is in the wrong state")               \
    X(NOT_FOUND, 500, "named symbol not found")                               \
    X(NOT_READY, 600, "device not ready")                                     \
    X(ILLEGAL_ADDRESS, 700, "an illegal memory access was encountered")       \
    X(LAUNCH_TIMEOUT, 702, "the launch timed out")                            \
    X(PEER_ACCESS_ALREADY_ENABLED, 704, "peer access is already enabled")     \
    X(PEER_ACCESS_NOT_ENABLED, 705, "peer access has not been enabled")       \
    X(CONTEXT_IS_DESTROYED, 709, "context is destroyed")                      \
    X(ILLEGAL_INSTRUCTION, 715, "an illegal instruction was encountered")     \
    X(MISALIGNED_ADDRESS, 716, "misaligned address")                          \
    X(LAUNCH_FAILED, 719, "unspecified launch failure")                       \
    X(COOPERATIVE_LAUNCH_TOO_LARGE, 720, "too many blocks to cooperate")      \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "not permitted during capture")        \
    X(STREAM_CAPTURE_INVALIDATED, 901, "an earlier error ended the capture")  \
    X(STREAM_CAPTURE_MERGE, 902, "two captures would be merged")              \
    X(STREAM_CAPTURE_UNMATCHED, 903, "the capture began on another stream")   \
    X(STREAM_CAPTURE_UNJOINED, 904, "the capture has unjoined work")          \
    X(STREAM_CAPTURE_ISOLATION, 905, "a dependency would leave the capture")  \
    X(CAPTURED_EVENT, 907, "the event was recorded under capture")            \
    X(INVALID_CLUSTER_SIZE, 912, "invalid cluster size")                      \
    X(UNKNOWN, 999, "unknown error")

namespace sim {

enum Status {
    SUCCESS = 0,
#define SIM_ENUMERATOR(name, code, text) name = code,
    SIM_STATUSES(SIM_ENUMERATOR)
};

inline bool is_sticky(int status) {
    return status == ILLEGAL_ADDRESS || status == LAUNCH_TIMEOUT || (status >= 714 && status <= LAUNCH_FAILED);
}

}  // namespace sim
