// A stand-in for NVRTC, so that programs written in CUDA C++ run without it. Its "PTX" is the source
// under a header; the kernel is then found by name as usual. Only `#error` fails to compile. A template
// has only the instances that its file makes explicitly.
#include "driver.h"

namespace {

struct Program {
    std::string ptx, log;
    std::map<std::string, std::string> symbols;
};

constexpr int COMPILATION_FAILED = 6, UNKNOWN_NAME = 10;

int size_of(const std::string& text, size_t* size) { return *size = text.size() + 1, 0; }
int copy_out(const std::string& text, char* to) { return strcpy(to, text.c_str()), 0; }

}  // namespace

EXPORT int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }
EXPORT int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, 0; }
EXPORT int nvrtcGetSupportedArchs(int* architectures) { return *architectures = 70, 0; }
EXPORT const char* nvrtcGetErrorString(int) { return "NVRTC_ERROR_COMPILATION"; }

EXPORT int nvrtcCreateProgram(void** program, const char* source, const char*, int, const char* const*, const char* const*) {
    return *program = new Program{std::string(".version 0.0\n") + source, ""}, 0;
}

EXPORT int nvrtcCompileProgram(void* handle, int, const char* const*) {
    auto& [ptx, log, symbols] = *static_cast<Program*>(handle);
    size_t at = ptx.find("#error");
    if (at == std::string::npos) return 0;
    log = ptx.substr(at, ptx.find('\n', at) - at);
    return COMPILATION_FAILED;
}

EXPORT int nvrtcAddNameExpression(void* program, const char* name) {
    return static_cast<Program*>(program)->symbols[name] = std::string(strchr(name, '<') ? "_Z" : "") + name, 0;
}

EXPORT int nvrtcGetLoweredName(void* program, const char* name, const char** symbol) {
    auto& symbols = static_cast<Program*>(program)->symbols;
    return symbols.count(name) ? (*symbol = symbols[name].c_str(), 0) : UNKNOWN_NAME;
}

EXPORT int nvrtcDestroyProgram(void** program) { return delete static_cast<Program*>(*program), 0; }
EXPORT int nvrtcGetProgramLogSize(void* program, size_t* size) { return size_of(static_cast<Program*>(program)->log, size); }
EXPORT int nvrtcGetProgramLog(void* program, char* log) { return copy_out(static_cast<Program*>(program)->log, log); }
EXPORT int nvrtcGetPTXSize(void* program, size_t* size) { return size_of(static_cast<Program*>(program)->ptx, size); }
EXPORT int nvrtcGetPTX(void* program, char* ptx) { return copy_out(static_cast<Program*>(program)->ptx, ptx); }
