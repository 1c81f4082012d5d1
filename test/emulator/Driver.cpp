// Emulates the CUDA driver.

#include "Graph.h"
#include "Ptx.h"

#include <chrono>
#include <cstring>
#include <dlfcn.h>
#include <elf.h>
#include <fstream>
#include <link.h>

using namespace emulator;

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr)

struct CUctx_st {
  int gpu;
};

struct CUevent_st {
  /// Null unless it was created for timing.
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  CUstream stream = nullptr;
  /// Of the stream's work; or, if it was captured, its node in the graph.
  uint64_t count = 0;
  std::shared_ptr<Graph> graph;
};

struct CUgraph_st {
  std::shared_ptr<Graph> graph;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUfunc_st : ptx::Kernel {};

struct CUmod_st {
  ptx::Module code;
  /// Empty if the module was loaded as PTX.
  std::string cubin;
  std::map<std::string, CUfunc_st> functions;
};

static bool isInitialised = false;

template <typename Body>
static CUresult driverCall(Body body) {
  if (!isInitialised)
    return CUDA_ERROR_NOT_INITIALIZED;
  return guarded(CUDA_ERROR_INVALID_VALUE, body);
}

/// The executable, and the compiled programs that it has loaded.
static std::vector<std::string> programFiles() {
  std::vector<std::string> libraries, files{"/proc/self/exe"};
  dl_iterate_phdr(
      [](dl_phdr_info *library, size_t, void *names) {
        if (*library->dlpi_name != '\0')
          static_cast<std::vector<std::string> *>(names)->emplace_back(
              library->dlpi_name);
        return 0;
      },
      &libraries);
  for (const std::string &path : libraries)
    if (void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        library != nullptr && dlsym(library, "eplManifest") != nullptr)
      files.push_back(path);
  return files;
}

/// Machine code cannot run here, so a cubin stands for the PTX that lies beside
/// it in the same file.
static std::string ptxBeside(const std::string &cubin) {
  for (const std::string &path : programFiles()) {
    std::ostringstream file;
    file << std::ifstream(path, std::ios::binary).rdbuf();
    std::string_view bytes = file.view();
    if (size_t start = bytes.find("\n.version ");
        start != std::string_view::npos &&
        bytes.find(cubin) != std::string_view::npos)
      return std::string(bytes.substr(start, bytes.find('\0', start) - start));
  }
  require(false, "the executable holds no PTX");
  return {};
}

static CUresult loadCubin(CUmod_st &loaded, const void *image) {
  require(reinterpret_cast<uintptr_t>(image) % alignof(Elf64_Ehdr) == 0,
          "a cubin is not aligned");
  const auto &header = *static_cast<const Elf64_Ehdr *>(image);
  require(header.e_machine == EM_CUDA, "an ELF image is no cubin");
  // Version 8 of the format moved the architecture up a byte.
  int arch = static_cast<int>(
      header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff);
  if (arch / 10 != settings().arch / 10 || arch > settings().arch)
    return CUDA_ERROR_NO_BINARY_FOR_GPU;
  loaded.cubin.assign(static_cast<const char *>(image), header.e_shoff);
  loaded.code = ptx::parse(ptxBeside(loaded.cubin));
  trace('c');
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
                                            : "refused by the emulator";
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  *version = settings().driverVersion;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
  if (flags != 0)
    return CUDA_ERROR_INVALID_VALUE;
  isInitialised = !settings().gpus.empty();
  return isInitialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
  return driverCall([&] { *count = std::ssize(settings().gpus); });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return driverCall([&] {
    require(ordinal >= 0 && ordinal < std::ssize(settings().gpus), "no GPU ",
            ordinal);
    *device = settings().gpus[ordinal];
  });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return driverCall(
      [&] { *uuid = {{'G', 'P', 'U', static_cast<char>(device)}}; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  return driverCall([&] { std::snprintf(name, length, "Emulated GPU"); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute what, CUdevice) {
  return driverCall([&] {
    bool isMajor = what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    require(isMajor || what == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            "attribute ", what, " is not emulated");
    *value = isMajor ? settings().arch / 10 : settings().arch % 10;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  static std::map<int, CUctx_st> contexts;
  return driverCall([&] {
    trace(static_cast<char>('0' + device));
    *context = &(contexts[device] = {device});
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return driverCall([] { machine().setGpu(-1); });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driverCall([&] { machine().setGpu(context->gpu); });
}

CUresult cuModuleLoadData(CUmodule *result, const void *image) {
  return driverCall([&] {
    machine().gpu();
    auto loaded = std::make_unique<CUmod_st>();
    if (std::memcmp(image, ELFMAG, SELFMAG) == 0) {
      if (CUresult status = loadCubin(*loaded, image); status != CUDA_SUCCESS)
        return status;
    } else {
      loaded->code = ptx::parse(static_cast<const char *>(image));
      if (loaded->code.arch > settings().arch)
        return CUDA_ERROR_INVALID_PTX;
      trace('p');
    }
    *result = loaded.release();
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule loaded) {
  return driverCall([&] { delete loaded; });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule loaded,
                             const char *name) {
  return driverCall([&] {
    if (!loaded->functions.contains(name)) {
      if (!loaded->code.entries.contains(name) ||
          (!loaded->cubin.empty() &&
           loaded->cubin.find(concat(".text.", name, '\0')) ==
               std::string::npos))
        return CUDA_ERROR_NOT_FOUND;
      loaded->functions[name] = {ptx::decodeKernel(loaded->code, name)};
    }
    *function = &loaded->functions[name];
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  return driverCall([&] {
    machine().gpu();
    *available = machine().freeBytes();
    *total = settings().memoryBytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return driverCall([&] {
    trace('A');
    *address = machine().allocate(bytes, /*pinned=*/false);
    return *address != 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return driverCall([&] { machine().release(address, /*pinned=*/false); });
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) {
  return driverCall([&] {
    trace('A');
    *address = reinterpret_cast<void *>(machine().allocate(bytes, true));
  });
}

CUresult cuMemFreeHost(void *address) {
  return driverCall([&] {
    machine().release(reinterpret_cast<uint64_t>(address), /*pinned=*/true);
  });
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                       CUstream stream) {
  return driverCall([&] {
    std::function<void()> copy = [=] {
      std::memcpy(machine().contentsOf(target, bytes),
                  machine().contentsOf(source, bytes), bytes);
    };
    // Pageable memory is read before the call returns, and written so too.
    const Allocation *from = machine().find(source);
    if (from != nullptr && from->isPinned() && stream->number != 0)
      trace('U');
    if (from == nullptr) {
      refuseInCapture("a copy from pageable memory");
      trace('S');
      copy = [=, now = std::string(reinterpret_cast<char *>(source), bytes)] {
        std::memcpy(machine().contentsOf(target, bytes), now.data(), bytes);
      };
    }
    machine().contentsOf(target, bytes);
    machine().enqueueNow(stream, copy);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes,
                         CUstream stream) {
  return driverCall([&] {
    if (bytes > 0)
      machine().enqueueNow(stream, [=] {
        std::memset(machine().contentsOf(target, bytes), value, bytes);
      });
  });
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int) {
  return driverCall([&] {
    require(flags == CU_STREAM_NON_BLOCKING,
            "streams that wait for the default one are not emulated");
    *stream = machine().newStream();
  });
}

CUresult cuStreamDestroy(CUstream) {
  return driverCall([] { machine().gpu(); });
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  return driverCall([&] {
    *event = new CUevent_st;
    if ((flags & CU_EVENT_DISABLE_TIMING) == 0)
      (*event)->time =
          std::make_shared<std::chrono::steady_clock::time_point>();
  });
}

CUresult cuEventDestroy(CUevent event) {
  return driverCall([&] { delete event; });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return driverCall([&] {
    if (Graph *graph = capturedGraph()) {
      *event = {event->time, stream, graph->addEvent(stream),
                graph->shared_from_this()};
      return;
    }
    machine().enqueueNow(stream, [time = event->time] {
      if (time)
        *time = std::chrono::steady_clock::now();
    });
    *event = {event->time, stream, stream->issued()};
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return driverCall([&] {
    require(event->stream != nullptr, "a wait for an event never recorded");
    require(event->graph.get() == capturedGraph(),
            "a wait for an event crosses the bounds of a capture");
    if (settings().fault ==
        concat("wait-", stream->number, "-", event->stream->number))
      return;
    if (event->graph)
      event->graph->addWait(stream, event->count);
    else
      machine().enqueue(stream, {{}, event->stream, event->count});
  });
}

CUresult cuEventQuery(CUevent event) {
  return driverCall([&] {
    require(!event->graph, "a query of an event that was captured");
    if (event->stream != nullptr &&
        !machine().reach(event->stream, event->count))
      return CUDA_ERROR_NOT_READY;
    trace('S');
    return CUDA_SUCCESS;
  });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  return driverCall([&] {
    for (CUevent event : {start, end}) {
      require(event->time && event->stream != nullptr && !event->graph,
              "an event has no time");
      if (event->stream->done < event->count)
        return CUDA_ERROR_NOT_READY;
    }
    *milliseconds =
        std::chrono::duration<float, std::milli>(*end->time - *start->time)
            .count();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return driverCall([&] { beginCapture(stream); });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  return driverCall([&] { *graph = new CUgraph_st{endCapture(stream)}; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return driverCall([&] { delete graph; });
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph,
                            unsigned long long flags) {
  return driverCall([&] {
    require(flags == 0, "a graph's flags are not emulated");
    *executable = new CUgraphExec_st{*graph};
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return driverCall([&] {
    executable->graph->clear();
    delete executable;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return driverCall([&] {
    trace('G');
    executable->graph->launch(stream);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned gridY,
                        unsigned gridZ, unsigned threads, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **arguments, void **extra) {
  return driverCall([&] {
    require(gridY == 1 && gridZ == 1 && blockY == 1 && blockZ == 1 &&
                sharedBytes == 0 && extra == nullptr,
            "only plain launches in one dimension are emulated");
    require(blocks >= 1 && blocks <= INT32_MAX, "a grid of ", blocks);
    require(threads >= 1 && threads <= function->maxThreads, "a block of ",
            threads, " threads, where ", function->name, " allows ",
            function->maxThreads);
    trace('K');
    machine().enqueueNow(stream, [=, values = function->pack(arguments)] {
      ptx::run(*function, blocks, threads, values);
    });
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  return driverCall([&] {
    trace('H');
    machine().enqueueNow(stream, [=] { function(data); });
  });
}

// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)
