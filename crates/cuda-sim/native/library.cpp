// The driver as one translation unit, which compiles several times faster than its parts do.
// grid.cpp is apart, since it alone needs optimising.
#include "calls.cpp"
#include "contexts.cpp"
#include "memory.cpp"
#include "modules.cpp"
#include "nvrtc.cpp"
#include "streams.cpp"
