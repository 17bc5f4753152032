// Modules and launches. The code that runs is never the module's own: a kernel is found by its name among
// the kernel files that were compiled for the host, which lie in `kernels/` beside this library.
#include <dlfcn.h>
#include <glob.h>
#if __has_include(<elf.h>)
#include <elf.h>
#endif

#include <fstream>
#include <iterator>

#include "driver.h"

namespace sim {

struct Function : Resource {
    File* file;
    const Kernel* kernel;
    unsigned max_dynamic_shared = DEFAULT_SHARED;
};

struct Module : Resource {
    // Empty for a cubin or a fatbin, which is not looked into.
    std::string text;
    std::map<std::string, Ref<Function>> functions;
};

struct LaunchAttribute {
    unsigned id, padding;
    union {
        Index cluster;
        int number;
        char bytes[64];
    };
};

struct LaunchConfig {
    Index blocks, threads;
    unsigned shared_bytes;
    Handle stream;
    const LaunchAttribute* attributes;
    unsigned attribute_count;
};

static std::vector<File*> open_kernel_files() {
    Dl_info self;
    dladdr(reinterpret_cast<void*>(&open_kernel_files), &self);
    std::string path = self.dli_fname;
    std::vector<File*> files;
    glob_t found = {};
    glob((path.substr(0, path.rfind('/') + 1) + "kernels/*.so").c_str(), 0, nullptr, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        void* library = dlopen(found.gl_pathv[i], RTLD_NOW);
        if (!library) fprintf(stderr, "cuda-sim: %s\n", dlerror());
        else files.push_back(reinterpret_cast<File* (*)()>(dlsym(library, "sim_file"))());
    }
    globfree(&found);
    return files;
}

static const std::vector<File*>& kernel_files() {
    static auto& files = *new std::vector<File*>(open_kernel_files());
    return files;
}

// A variable of a kernel file, from that file's symbol table. All modules share it.
static std::pair<char*, size_t> find_global(const std::string& name) {
#if __has_include(<elf.h>)
    for (File* file : kernel_files()) {
        Dl_info library;
        dladdr(file, &library);
        std::ifstream input(library.dli_fname, std::ios::binary);
        std::string elf(std::istreambuf_iterator<char>(input), {});
        auto header = reinterpret_cast<const Elf64_Ehdr*>(elf.data());
        auto sections = reinterpret_cast<const Elf64_Shdr*>(&elf[header->e_shoff]);
        for (auto table = sections; table < sections + header->e_shnum; table++) {
            auto symbols = reinterpret_cast<const Elf64_Sym*>(&elf[table->sh_offset]);
            for (size_t i = 0; table->sh_type == SHT_SYMTAB && i < table->sh_size / sizeof *symbols; i++) {
                if (ELF64_ST_TYPE(symbols[i].st_info) != STT_OBJECT || name != &elf[sections[table->sh_link].sh_offset + symbols[i].st_name]) continue;
                return {static_cast<char*>(library.dli_fbase) + symbols[i].st_value, symbols[i].st_size};
            }
        }
    }
#endif
    fail(NOT_FOUND);
}

static Handle load_module(const char* image, unsigned count, const unsigned* options, void** values) {
    constexpr unsigned ERROR_LOG = 5;
    auto module = std::make_shared<Module>();
    current()->refuse_unsafe_call();
    if (strncmp(image, "\177ELF", 4) && strncmp(image, "\x50\xED\x55\xBA", 4)) {
        module->text = image;
        if (module->text.find(".version") == std::string::npos) {
            for (unsigned i = 0; i < count; i++) {
                if (options[i] == ERROR_LOG) strcpy(static_cast<char*>(values[i]), "Missing .version directive");
            }
            fail(INVALID_PTX);
        }
    }
    return enrol(module, current());
}

static Handle find_function(Module& module, const std::string& name) {
    if (module.functions.count(name)) return module.functions[name]->handle;
    // A kernel that is missing from the shipped PTX would be missing on a GPU.
    require(module.text.find(".entry") == std::string::npos || module.text.find(".entry " + name + "(") != std::string::npos, NOT_FOUND);
    for (File* file : kernel_files()) {
        for (const Kernel* kernel = file->kernels; kernel->name; kernel++) {
            if (name != kernel->name) continue;
            auto function = module.functions[name] = std::make_shared<Function>();
            function->file = file;
            function->kernel = kernel;
            return enrol(function, module.context);
        }
    }
    fail(NOT_FOUND);
}

static int max_active_blocks(int device, int threads, size_t shared) {
    constexpr int THREADS = 39, SHARED = 81, BLOCKS = 106;
    require(threads > 0);
    int by_shared = attribute_of(device, SHARED) / std::max<size_t>(shared, 1);
    return std::min({attribute_of(device, BLOCKS), attribute_of(device, THREADS) / threads, by_shared});
}

static void check_attribute(const LaunchAttribute& attribute, const LaunchConfig& config, int device) {
    enum { COOPERATIVE = 2, CLUSTER = 4, LAST_ATTRIBUTE = 17, MULTIPROCESSORS = 16, HAS_CLUSTERS = 120 };
    auto [blocks, threads] = std::pair(config.blocks, config.threads);
    require(attribute.id <= LAST_ATTRIBUTE);
    if (attribute.id == CLUSTER) {
        Index cluster = attribute.cluster;
        bool divides = cluster.x && cluster.y && cluster.z && !(blocks.x % cluster.x || blocks.y % cluster.y || blocks.z % cluster.z);
        require(divides && attribute_of(device, HAS_CLUSTERS), INVALID_CLUSTER_SIZE);
    } else if (attribute.id == COOPERATIVE && attribute.number) {
        size_t most = attribute_of(device, MULTIPROCESSORS) * max_active_blocks(device, threads.x * threads.y * threads.z, config.shared_bytes);
        require(size_t(blocks.x) * blocks.y * blocks.z <= most, COOPERATIVE_LAUNCH_TOO_LARGE);
    }
}

static void check_shape(const LaunchConfig& config, const Function& function) {
    auto [blocks, threads] = std::pair(config.blocks, config.threads);
    auto within = [&](unsigned size, int attribute) { require(size >= 1 && size <= unsigned(attribute_of(0, attribute))); };
    within(threads.x, 2), within(threads.y, 3), within(threads.z, 4), within(blocks.x, 5), within(blocks.y, 6), within(blocks.z, 7);
    require(threads.x * threads.y * threads.z <= function.kernel->max_threads && config.shared_bytes <= function.max_dynamic_shared);
    for (unsigned i = 0; i < config.attribute_count; i++) check_attribute(config.attributes[i], config, function.context->device);
}

static void launch(const LaunchConfig& config, const Ref<Function>& function, void** arguments) {
    auto stream = stream_of(config.stream);
    require(stream->context == function->context, INVALID_HANDLE);
    check_shape(config, *function);
    const Kernel& kernel = *function->kernel;
    struct alignas(64) Piece {
        char bytes[64];
    };
    std::vector<std::vector<Piece>> values;
    for (unsigned i = 0; i < kernel.parameter_count; i++) {
        unsigned size = kernel.parameter_sizes[i];
        memcpy(values.emplace_back(size / sizeof(Piece) + 1).data(), arguments[i], size);
    }
    Grid grid{function->file, &kernel, nullptr, config.blocks, config.threads, config.shared_bytes, host().order, unsigned(stream->launches++ % 2)};
    stream->push([=]() mutable {
        if (!function->handle) return fprintf(stderr, "cuda-sim: %s was unloaded before it had run\n", grid.kernel->name), int(ILLEGAL_INSTRUCTION);
        std::vector<void*> pointers;
        for (auto& value : values) pointers.push_back(value.data());
        grid.arguments = pointers.data();
        int status = run_grid(grid), guards = check_guards();
        if (guards) fprintf(stderr, "cuda-sim: it was made by kernel %s\n", grid.kernel->name);
        return status ? status : guards;
    });
}

}  // namespace sim

using namespace sim;

EXPORT int cuModuleLoadDataEx(Handle* module, const char* image, unsigned count, unsigned* options, void** values) {
    SIM_CALL(*module = load_module(image, count, options, values));
}

EXPORT int cuModuleUnload(Handle handle) {
    SIM_RELEASE(
        auto module = find<Module>(handle);
        module->context->refuse_capture();
        for (auto& entry : module->functions) strike_off(*entry.second);
        strike_off(*module));
}

EXPORT int cuModuleGetFunction(Handle* function, Handle module, const char* name) { SIM_CALL(*function = find_function(*use<Module>(module), name)); }

EXPORT int cuModuleGetGlobal_v2(char** address, size_t* size, Handle module, const char* name) {
    SIM_CALL(use<Module>(module); std::tie(*address, *size) = find_global(name); add_global(*address, *size));
}

// Offsets are not modelled.
EXPORT int cuFuncGetParamInfo(Handle function, size_t index, size_t* offset, size_t* size) {
    SIM_CALL(auto kernel = use<Function>(function)->kernel; require(index < kernel->parameter_count); *offset = 0; *size = kernel->parameter_sizes[index]);
}

enum { MAX_THREADS_ATTRIBUTE = 0, REGISTERS_ATTRIBUTE = 4, DYNAMIC_SHARED_ATTRIBUTE = 8 };

EXPORT int cuFuncGetAttribute(int* value, int attribute, Handle handle) {
    SIM_CALL(
        auto function = use<Function>(handle);
        *value = attribute == MAX_THREADS_ATTRIBUTE      ? function->kernel->max_threads
                 : attribute == DYNAMIC_SHARED_ATTRIBUTE ? function->max_dynamic_shared
                 : attribute == REGISTERS_ATTRIBUTE      ? 32
                                                         : 0);
}

EXPORT int cuFuncSetAttribute(Handle handle, int attribute, int value) {
    constexpr int MOST_SHARED = 97;
    SIM_CALL(
        auto function = use<Function>(handle);
        require(attribute == DYNAMIC_SHARED_ATTRIBUTE && value >= 0 && value <= attribute_of(function->context->device, MOST_SHARED));
        function->max_dynamic_shared = value);
}

EXPORT int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function, int threads, size_t shared) {
    SIM_CALL(*blocks = max_active_blocks(use<Function>(function)->context->device, threads, shared));
}

EXPORT int cuLaunchKernelEx(const LaunchConfig* config, Handle function, void** arguments, void**) {
    SIM_CALL(launch(*config, use<Function>(function), arguments));
}
