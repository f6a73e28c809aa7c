// A stand-in for libcuda.so.1, for tests alone. It runs the kernels' own source on the host, and is
// as unforgiving as the real driver may be:
//
// - a stream does nothing until something waits for it, and then only as much as that needs;
// - memory starts as NaN, and ends at a page that cannot be touched;
// - launches, copies and their pointers are checked.
//
// STAND_IN_GPUS (1 to 4), STAND_IN_VERSION, STAND_IN_CAPABILITY and STAND_IN_MEMORY (bytes)
// describe the machine. STAND_IN_FAIL=cuName:N fails that call from its Nth use on.
// STAND_IN_BREAK=kernel makes that kernel do nothing. STAND_IN_LOG=file gets a line for each copy,
// launch and graph. With STAND_IN_STUB=1 it answers as the toolkit's stub does.

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <dlfcn.h>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <unistd.h>
#include <vector>

#include "device.h"
#include "problem.cuh"
#include "transformer/dialect.cuh"

namespace {

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    STUB_LIBRARY = 34,
    NO_DEVICE = 100,
    INVALID_CONTEXT = 201,
    INVALID_PTX = 218,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_FAILED = 719,
};

struct Context {
    size_t bytes_used = 0;
};

struct Stream {
    Context* context;
    std::deque<std::function<void()>> waiting;
    size_t done = 0;
    bool was_asked = false;

    size_t given() const { return done + waiting.size(); }

    void run_until(size_t count) {
        while (done < count) waiting.front()(), waiting.pop_front(), done++;
    }
};

// How far a stream must get.
struct Event {
    Stream* stream = nullptr;
    size_t count = 0;

    void reach() const {
        if (stream) stream->run_until(count);
    }
};

struct Allocation {
    size_t bytes;
    // Null for pinned host memory.
    Context* context;
};

struct Function {
    // Null for a kernel that is to do nothing.
    void* entry;
    Context* context;
    unsigned threads;
    size_t argument_bytes;
    // Whether it waits for earlier kernels by itself.
    bool may_overlap;
    unsigned most_shared_bytes = 48 << 10;
};

// `CUlaunchConfig`. Any attribute is the one that lets kernels overlap.
struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    Stream* stream;
    const int* attributes;
    unsigned attribute_count;
};

// `CUDA_KERNEL_NODE_PARAMS_v1`.
struct KernelNode {
    Function* function;
    unsigned grid[3], block[3], shared_bytes;
    void **arguments, **extra;
};

struct GraphNode {
    std::function<void()> work;
    std::vector<size_t> after;
    bool may_overlap;
};

struct Graph {
    Context* context;
    std::vector<GraphNode> nodes;

    // Nodes run as late as their edges allow, so that a missing edge shows.
    void run() const {
        std::vector<bool> is_done(nodes.size());
        std::function<void(size_t)> finish = [&](size_t node) {
            if (is_done[node]) return;
            for (size_t earlier : nodes[node].after) finish(earlier);
            nodes[node].work(), is_done[node] = true;
        };
        for (size_t node = nodes.size(); node-- > 0;) finish(node);
    }
};

std::mutex lock;
Context contexts[4];
thread_local Context* current;
// Streams are never freed, because events may still name them.
std::deque<Stream> streams;
std::deque<Function> functions;
std::map<const char*, Allocation> allocations;

long setting(const char* name, long usual) {
    return getenv(name) ? atol(getenv(name)) : usual;
}

// The machine's number for each.
std::vector<long> visible_gpus() {
    const char* list = getenv("CUDA_VISIBLE_DEVICES") ? getenv("CUDA_VISIBLE_DEVICES") : "0,1,2,3";
    const long all = setting("STAND_IN_GPUS", 1);
    std::vector<long> numbers;
    // The list ends at its first entry that is no GPU.
    for (char* end; numbers.size() < all; list = end + (*end == ',')) {
        const long number = strtol(list, &end, 10);
        if (end == list || number < 0 || number >= all) break;
        numbers.push_back(number);
    }
    return numbers;
}

bool is_to_fail(const std::string& call) {
    static long uses = 0;
    const std::string wanted = getenv("STAND_IN_FAIL") ? getenv("STAND_IN_FAIL") : "";
    const size_t colon = wanted.find(':');
    return colon != std::string::npos && call.rfind(wanted.substr(0, colon), 0) == 0 &&
           ++uses >= atol(&wanted[colon + 1]);
}

void log(const char* what, size_t amount) {
    if (!getenv("STAND_IN_LOG")) return;
    FILE* file = fopen(getenv("STAND_IN_LOG"), "a");
    fprintf(file, "%s %zu\n", what, amount);
    fclose(file);
}

size_t whole_pages(size_t bytes) {
    return (bytes + getpagesize() - 1) / getpagesize() * getpagesize();
}

Result allocate(void** address, size_t bytes, Context* context) {
    if (bytes == 0) return INVALID_VALUE;
    const size_t page = getpagesize(), usable = whole_pages(bytes);
    char* first =
        (char*)mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (first == MAP_FAILED || mprotect(first + page, usable, PROT_READ | PROT_WRITE))
        return OUT_OF_MEMORY;
    memset(first + page, 0xff, usable);
    *address = first + page + usable - bytes;
    allocations[(char*)*address] = {bytes, context};
    return SUCCESS;
}

// Work that is still queued is not waited for, and will fault.
Result release(char* address, Context* context) {
    auto found = allocations.find(address);
    if (found == allocations.end() || found->second.context != context) return INVALID_VALUE;
    const size_t bytes = found->second.bytes, usable = whole_pages(bytes);
    if (context) context->bytes_used -= bytes;
    munmap(address + bytes - usable - getpagesize(), usable + 2 * getpagesize());
    allocations.erase(found);
    return SUCCESS;
}

bool lies_in(const void* address, size_t bytes, Context* context) {
    auto after = allocations.upper_bound((const char*)address);
    if (after == allocations.begin()) return false;
    const auto& [start, allocation] = *--after;
    return allocation.context == context &&
           (const char*)address + bytes <= start + allocation.bytes;
}

Result enqueue(Stream* stream, std::function<void()> work) {
    if (!stream || stream->context != current) return INVALID_HANDLE;
    stream->waiting.push_back(std::move(work));
    return SUCCESS;
}

// The host's side must be pinned, or the copy would not overlap with anything.
Result copy(void* to, Context* to_context, const void* from, Context* from_context, size_t bytes,
            Stream* stream) {
    if (!lies_in(to, bytes, to_context) || !lies_in(from, bytes, from_context))
        return INVALID_VALUE;
    log(to_context ? "upload" : "download", bytes);
    return enqueue(stream, [=] { memcpy(to, from, bytes); });
}

// Either kind of argument begins with so many `pointers`.
template <typename Argument>
Result capture(const KernelNode& node, size_t pointers, std::function<void()>& work) {
    struct Bound {
        void (*run)(Argument);
        Argument argument;
    } bound = {(void (*)(Argument))node.function->entry, *(Argument*)node.arguments[0]};
    for (size_t at = 0; at < pointers; at++) {
        const void* pointer = ((const void**)&bound.argument)[at];
        if (pointer && !lies_in(pointer, 1, current)) return ILLEGAL_ADDRESS;
    }
    work = [bound, grid = Grid{node.grid[0], node.block[0], node.shared_bytes}] {
        const auto run = [](const void* own) { ((Bound*)own)->run(((Bound*)own)->argument); };
        if (bound.run) run_grid(grid, run, &bound);
    };
    return SUCCESS;
}

// Checks a launch, and makes it a piece of `work`.
Result prepare(const KernelNode& node, std::function<void()>& work) {
    const auto& [function, grid, block, shared_bytes, arguments, extra] = node;
    if (function->context != current) return INVALID_HANDLE;
    const bool is_one_dimensional = grid[1] == 1 && grid[2] == 1 && block[1] == 1 && block[2] == 1;
    const bool fits =
        grid[0] >= 1 && grid[0] < 1u << 31 && block[0] >= 1 && block[0] <= function->threads;
    if (!is_one_dimensional || !fits || shared_bytes > function->most_shared_bytes || extra)
        return INVALID_VALUE;
    static_assert(sizeof(Launch) != sizeof(Problem));
    return function->argument_bytes == sizeof(Launch) ? capture<Launch>(node, 10, work)
                                                      : capture<Problem>(node, 8, work);
}

}  // namespace

#define CALL                                              \
    std::lock_guard<std::mutex> guard(lock);              \
    if (setting("STAND_IN_STUB", 0)) return STUB_LIBRARY; \
    if (is_to_fail(__func__)) return LAUNCH_FAILED
#define CALL_IN_CONTEXT \
    CALL;               \
    if (!current) return INVALID_CONTEXT

extern "C" {

Result cuGetErrorName(Result result, const char** name) {
    *name = result == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_OF_THE_STAND_IN";
    return SUCCESS;
}

Result cuDriverGetVersion(int* version) {
    CALL;
    *version = setting("STAND_IN_VERSION", 12000);
    return SUCCESS;
}
Result cuInit(unsigned) {
    CALL;
    return visible_gpus().empty() ? NO_DEVICE : SUCCESS;
}
Result cuDeviceGetCount(int* count) {
    CALL;
    *count = visible_gpus().size();
    return SUCCESS;
}
Result cuDeviceGet(int* device, int at) {
    CALL;
    *device = at;
    return at < visible_gpus().size() ? SUCCESS : INVALID_VALUE;
}
Result cuDeviceGetName(char* name, int len, int) {
    CALL;
    snprintf(name, len, "Stand-in GPU");
    return SUCCESS;
}

// As `stand_in_vulkan.c` has them.
Result cuDeviceGetUuid_v2(char* uuid, int device) {
    CALL;
    memset(uuid, '0' + visible_gpus().at(device), 16);
    return SUCCESS;
}

Result cuDeviceGetAttribute(int* value, int attribute, int) {
    CALL;
    const int capability = setting("STAND_IN_CAPABILITY", 80);
    // An A100's clock, and four of its multiprocessors.
    const std::map<int, int> known = {
        {13, 1410000}, {16, 4}, {75, capability / 10}, {76, capability % 10}};
    if (!known.count(attribute)) return INVALID_VALUE;
    *value = known.at(attribute);
    return SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Context** context, int device) {
    CALL;
    *context = &contexts[device];
    return SUCCESS;
}
Result cuDevicePrimaryCtxRelease_v2(int) {
    CALL;
    return SUCCESS;
}
Result cuCtxSetCurrent(Context* context) {
    CALL;
    current = context;
    return SUCCESS;
}

Result cuCtxSynchronize() {
    CALL_IN_CONTEXT;
    for (Stream& stream : streams)
        if (stream.context == current) stream.run_until(stream.given());
    return SUCCESS;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
    CALL_IN_CONTEXT;
    *total = setting("STAND_IN_MEMORY", 1l << 30), *free = *total - current->bytes_used;
    return SUCCESS;
}

Result cuMemAlloc_v2(void** address, size_t bytes) {
    CALL_IN_CONTEXT;
    if (bytes > setting("STAND_IN_MEMORY", 1l << 30) - current->bytes_used) return OUT_OF_MEMORY;
    const Result result = allocate(address, bytes, current);
    if (result == SUCCESS) current->bytes_used += bytes;
    return result;
}

Result cuMemFree_v2(char* address) {
    CALL_IN_CONTEXT;
    return release(address, current);
}
Result cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    CALL_IN_CONTEXT;
    return allocate(address, bytes, nullptr);
}
Result cuMemFreeHost(char* address) {
    CALL_IN_CONTEXT;
    return release(address, nullptr);
}

Result cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    CALL_IN_CONTEXT;
    return copy(to, current, from, nullptr, bytes, stream);
}

Result cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, Stream* stream) {
    CALL_IN_CONTEXT;
    return copy(to, nullptr, from, current, bytes, stream);
}

Result cuStreamCreate(Stream** stream, unsigned) {
    CALL_IN_CONTEXT;
    *stream = &streams.emplace_back(Stream{current});
    return SUCCESS;
}
Result cuStreamDestroy_v2(Stream* stream) {
    CALL_IN_CONTEXT;
    stream->context = nullptr;
    return SUCCESS;
}
Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
    CALL_IN_CONTEXT;
    return enqueue(stream, [now = *event] { now.reach(); });
}
// It is never done when it is first asked.
Result cuStreamQuery(Stream* stream) {
    CALL_IN_CONTEXT;
    if (!stream->waiting.empty() && (stream->was_asked ^= true)) return NOT_READY;
    stream->run_until(stream->given());
    return SUCCESS;
}
Result cuEventCreate(Event** event, unsigned) {
    CALL_IN_CONTEXT;
    *event = new Event;
    return SUCCESS;
}
Result cuEventRecord(Event* event, Stream* stream) {
    CALL_IN_CONTEXT;
    *event = {stream, stream->given()};
    return SUCCESS;
}
Result cuEventSynchronize(Event* event) {
    CALL_IN_CONTEXT;
    event->reach();
    return SUCCESS;
}
Result cuEventDestroy_v2(Event* event) {
    CALL_IN_CONTEXT;
    delete event;
    return SUCCESS;
}

Result cuModuleLoadData(std::string** module, const char* ptx) {
    CALL_IN_CONTEXT;
    const char* target = strstr(ptx, ".target sm_");
    if (!target) return INVALID_PTX;
    const long needed = atoi(target + 11), capability = setting("STAND_IN_CAPABILITY", 80);
    // A target that ends in `a` runs on no later GPU.
    if (needed > capability || (target[13] == 'a' && needed != capability)) return INVALID_PTX;
    if (needed < 90 && strstr(ptx, "\tgriddepcontrol")) return INVALID_PTX;
    *module = new std::string(ptx);
    return SUCCESS;
}

Result cuModuleUnload(std::string* module) {
    CALL_IN_CONTEXT;
    delete module;
    return SUCCESS;
}

// The kernel must be in the PTX too, which also gives its block size and its argument's.
Result cuModuleGetFunction(Function** function, std::string* ptx, const char* name) {
    CALL_IN_CONTEXT;
    Dl_info library;
    dladdr(&lock, &library);
    void* run = dlsym(dlopen(library.dli_fname, RTLD_NOW), name);
    const size_t entry = ptx->find(".entry " + std::string(name) + "(");
    if (!run || entry == std::string::npos) return NOT_FOUND;
    if (getenv("STAND_IN_BREAK") && !strcmp(getenv("STAND_IN_BREAK"), name)) run = nullptr;
    const unsigned threads = atoi(&(*ptx)[ptx->find(".maxntid ", entry) + 9]);
    const size_t argument_bytes = atoi(&(*ptx)[ptx->find('[', entry) + 1]);
    const bool may_overlap = ptx->find("\tgriddepcontrol.wait", entry) != std::string::npos;
    *function =
        &functions.emplace_back(Function{run, current, threads, argument_bytes, may_overlap});
    return SUCCESS;
}

// The limits on shared memory are those of a V100, an RTX 3090 and an H100.
Result cuFuncSetAttribute(Function* function, int attribute, unsigned bytes) {
    CALL_IN_CONTEXT;
    const long capability = setting("STAND_IN_CAPABILITY", 80);
    const unsigned most = capability < 80    ? 96 << 10
                          : capability == 90 ? MOST_SHARED_BYTES
                                             : 99 << 10;
    function->most_shared_bytes = bytes;
    return attribute == 8 && bytes <= most ? SUCCESS : INVALID_VALUE;
}

Result cuLaunchKernelEx(const LaunchConfig* config, Function* function, void** arguments,
                        void** extra) {
    CALL_IN_CONTEXT;
    const auto& [grid, block, shared_bytes, stream, attributes, attribute_count] = *config;
    if (attribute_count > 0 && !(attributes[0] == 6 && function->may_overlap)) return INVALID_VALUE;
    const KernelNode node = {function,
                             {grid[0], grid[1], grid[2]},
                             {block[0], block[1], block[2]},
                             shared_bytes,
                             arguments,
                             extra};
    std::function<void()> work;
    const Result result = prepare(node, work);
    log("launch", grid[0]);
    return result == SUCCESS ? enqueue(stream, work) : result;
}

Result cuGraphCreate(Graph** graph, unsigned) {
    CALL_IN_CONTEXT;
    *graph = new Graph{current};
    return SUCCESS;
}

// A node's handle is its number, from 1.
Result cuGraphAddKernelNode(size_t* added, Graph* graph, const size_t* after, size_t count,
                            const KernelNode* kernel) {
    CALL_IN_CONTEXT;
    GraphNode& node = graph->nodes.emplace_back();
    for (size_t at = 0; at < count; at++) node.after.push_back(after[at] - 1);
    *added = graph->nodes.size(), node.may_overlap = kernel->function->may_overlap;
    return prepare(*kernel, node.work);
}

// Only for one edge that lets kernels overlap.
Result cuGraphAddDependencies_v2(Graph* graph, const size_t* from, const size_t* to,
                                 const char* edge, size_t count) {
    CALL_IN_CONTEXT;
    GraphNode& node = graph->nodes.at(*to - 1);
    node.after.push_back(*from - 1);
    return count == 1 && edge[0] == 1 && edge[2] == 1 && node.may_overlap ? SUCCESS : INVALID_VALUE;
}

Result cuGraphInstantiateWithFlags(Graph** compiled, Graph* graph, unsigned long long) {
    CALL_IN_CONTEXT;
    log("instantiate", graph->nodes.size());
    *compiled = new Graph(*graph);
    return SUCCESS;
}
Result cuGraphLaunch(Graph* graph, Stream* stream) {
    CALL_IN_CONTEXT;
    if (graph->context != current) return INVALID_HANDLE;
    log("replay", graph->nodes.size());
    return enqueue(stream, [=] { graph->run(); });
}
Result cuGraphDestroy(Graph* graph) {
    CALL_IN_CONTEXT;
    delete graph;
    return SUCCESS;
}
Result cuGraphExecDestroy(Graph* graph) {
    CALL_IN_CONTEXT;
    delete graph;
    return SUCCESS;
}

}  // extern "C"
