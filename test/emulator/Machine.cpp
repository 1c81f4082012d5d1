#include "Machine.h"

#include "Graph.h"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sys/mman.h>

namespace emulator {

std::string variable(const char *name, const char *otherwise) {
  const char *value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

static std::vector<int> visibleGpus() {
  int count = std::stoi(variable("EMULATED_GPUS", "8"));
  std::vector<int> gpus;
  if (const char *listed = std::getenv("CUDA_VISIBLE_DEVICES")) {
    // The list ends at its first invalid entry.
    std::istringstream list(listed);
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore())
      gpus.push_back(gpu);
    return gpus;
  }
  gpus.resize(count);
  std::iota(gpus.begin(), gpus.end(), 0);
  return gpus;
}

const Settings &settings() {
  static const Settings read{
      visibleGpus(),
      std::stoi(variable("EMULATED_SM", "90")),
      std::stoi(variable("EMULATED_DRIVER", "13000")),
      static_cast<uint64_t>(std::stod(variable("EMULATED_MIB", "81920")) *
                            0x1p20),
      variable("EMULATED_ORDER", "forward") == "reverse",
      variable("EMULATED_FAULT", "")};
  return read;
}

void trace(char letter) {
  static const std::string path = variable("EMULATED_TRACE", "");
  if (path.empty())
    return;
  static std::ofstream file(path + "." + variable("OMPI_COMM_WORLD_RANK", "0"));
  file << letter << std::flush;
}

Machine &machine() {
  static Machine only;
  return only;
}

int Machine::gpu() const {
  require(current >= 0, "no context is current");
  return current;
}

static std::byte *mapPages(uint64_t bytes, int protection) {
  void *pages = mmap(nullptr, bytes, protection,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, "this machine cannot hold ", bytes, " bytes");
  return static_cast<std::byte *>(pages);
}

uint64_t Machine::allocate(uint64_t bytes, bool pinned) {
  gpu();
  refuseInCapture("an allocation");
  require(bytes > 0, "an allocation of 0 bytes");
  if (!pinned && bytes > freeBytes())
    return 0;
  usedBytes += pinned ? 0 : bytes;
  std::byte *contents = mapPages(bytes, PROT_READ | PROT_WRITE);
  std::memset(contents, 0xff, bytes);
  auto address = reinterpret_cast<uint64_t>(
      pinned ? contents : mapPages(bytes, PROT_NONE));
  allocations[address] = {address, bytes, contents};
  return address;
}

// Work that is still queued and uses the memory will fail.
void Machine::release(uint64_t address, bool pinned) {
  refuseInCapture("freeing memory");
  auto entry = allocations.extract(address);
  require(!entry.empty() && entry.mapped().isPinned() == pinned,
          "freeing what was not allocated that way");
  usedBytes -= pinned ? 0 : entry.mapped().bytes;
  mprotect(entry.mapped().contents, entry.mapped().bytes, PROT_NONE);
  madvise(entry.mapped().contents, entry.mapped().bytes, MADV_DONTNEED);
}

void Machine::reserve(int64_t bytes) {
  require(std::cmp_less_equal(bytes, freeBytes()), "the GPU has no ", bytes,
          " bytes left for a library");
  usedBytes += bytes;
}

const Allocation *Machine::find(uint64_t address) const {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin())
    return nullptr;
  const Allocation &before = std::prev(after)->second;
  return address - before.address < before.bytes ? &before : nullptr;
}

std::byte *Machine::contentsOf(uint64_t address, uint64_t bytes) const {
  const Allocation *found = find(address);
  require(found != nullptr,
          "an address is in no memory that the GPU can reach");
  uint64_t offset = address - found->address;
  require(bytes <= found->bytes - offset, bytes, " bytes at ", offset,
          " reach past an allocation of ", found->bytes);
  return found->contents + offset;
}

CUstream Machine::newStream() {
  gpu();
  return &streams.emplace_back(CUstream_st{streams.size()});
}

void Machine::issue(CUstream stream, std::function<CUstream_st::Work()> make) {
  gpu();
  require(failure.empty(), "after: ", failure);
  require(stream != nullptr, "work on the default stream");
  if (Graph *graph = capturedGraph())
    graph->addWork(stream, std::move(make));
  else
    stream->queue.push_back(make());
}

void Machine::enqueue(CUstream stream, CUstream_st::Work work) {
  issue(stream, [work = std::move(work)] { return work; });
}

void Machine::enqueueNow(CUstream stream, std::function<void()> work) {
  enqueue(stream, {[work = std::move(work)] {
            work();
            return true;
          }});
}

bool Machine::runNext(CUstream stream) {
  if (stream->queue.empty())
    return false;
  CUstream_st::Work &work = stream->queue.front();
  if ((work.after != nullptr && work.after->done < work.afterCount) ||
      (work.attempt && !work.attempt()))
    return false;
  stream->queue.pop_front();
  ++stream->done;
  return true;
}

bool Machine::pursue(CUstream stream, uint64_t count, bool othersFirst) {
  while (stream->done < count) {
    for (CUstream_st &other : streams)
      while (othersFirst && &other != stream && runNext(&other)) {
      }
    const CUstream_st::Work &work = stream->queue.front();
    if (work.after != nullptr)
      pursue(work.after, work.afterCount, /*othersFirst=*/false);
    if (!runNext(stream))
      return false;
  }
  return true;
}

bool Machine::reach(CUstream stream, uint64_t count) {
  refuseInCapture("waiting for the GPU");
  require(failure.empty(), "after: ", failure);
  try {
    if (pursue(stream, count, settings().reversed))
      return true;
    // It waits for another process, which may be waiting for another stream.
    for (CUstream_st &other : streams)
      while (&other != stream && runNext(&other)) {
      }
    return false;
  } catch (const Violation &violation) {
    failure = violation.what();
    throw;
  }
}

} // namespace emulator
