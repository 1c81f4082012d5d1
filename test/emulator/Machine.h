// An emulated GPU's memory and streams, which all the emulated libraries share.
// They follow NVIDIA's documents, and refuse what those leave undefined.
// docs/cuda.md lists the variables that set them up.

#ifndef EPL_TEST_EMULATOR_MACHINE_H
#define EPL_TEST_EMULATOR_MACHINE_H

#include <cuda.h>

#include <cstdio>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

/// Runs as late as events allow: only when the host asks for its result.
struct CUstream_st { // NOLINT(readability-identifier-naming)
  struct Work {
    /// False while it waits for another process.
    std::function<bool()> attempt;
    /// Work of another stream that must be done first.
    CUstream after = nullptr;
    uint64_t afterCount = 0;
  };

  uint64_t issued() const { return done + queue.size(); }

  size_t number = 0;
  std::deque<Work> queue;
  uint64_t done = 0;
};

namespace emulator {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
void require(bool condition, const Parts &...parts) {
  if (!condition)
    throw Violation(concat(parts...));
}

/// The body of an API function. All the libraries take 0 for success.
template <typename Status, typename Body>
Status guarded(Status refusal, const Body &body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>)
      body();
    else
      return body();
    return Status{};
  } catch (const Violation &violation) {
    std::fprintf(stderr, "emulator: %s\n", violation.what());
    return refusal;
  }
}

struct Settings {
  /// The GPUs that CUDA_VISIBLE_DEVICES leaves.
  std::vector<int> gpus;
  int arch, driverVersion;
  uint64_t memoryBytes;
  /// Threads and blocks run from the last, and other streams get ahead of the
  /// one that the host waits for.
  bool reversed;
  /// A mistake to make on the caller's behalf, to show that tests would see it.
  std::string fault;
};
const Settings &settings();

std::string variable(const char *name, const char *otherwise);

/// Appends a letter to this rank's trace, if there is one.
void trace(char letter);

struct Allocation {
  uint64_t address = 0, bytes = 0;
  /// For the GPU's own memory this lies elsewhere, and `address` is unreadable.
  std::byte *contents = nullptr;

  bool isPinned() const {
    return reinterpret_cast<uint64_t>(contents) == address;
  }
};

class Machine {
public:
  /// The GPU of the current context.
  int gpu() const;
  void setGpu(int ordinal) { current = ordinal; }

  /// Full of NaNs. Zero if the memory is used up.
  uint64_t allocate(uint64_t bytes, bool pinned);
  void release(uint64_t address, bool pinned);
  /// Memory that a library takes for itself, or gives back.
  void reserve(int64_t bytes);
  uint64_t freeBytes() const { return settings().memoryBytes - usedBytes; }
  /// Null for memory that the GPU cannot reach.
  const Allocation *find(uint64_t address) const;
  /// The bytes must lie within one allocation.
  std::byte *contentsOf(uint64_t address, uint64_t bytes) const;
  std::byte *contentsOf(const void *address, uint64_t bytes) const {
    return contentsOf(reinterpret_cast<uint64_t>(address), bytes);
  }

  CUstream newStream();
  /// `make` is called at once, or for each launch of the graph that captures
  /// it.
  void issue(CUstream stream, std::function<CUstream_st::Work()> make);
  void enqueue(CUstream stream, CUstream_st::Work work);
  void enqueueNow(CUstream stream, std::function<void()> work);
  /// Tries to finish the first `count` pieces of a stream's work. After a
  /// violation in any work, every call fails, as in a broken context.
  bool reach(CUstream stream, uint64_t count);

private:
  bool pursue(CUstream stream, uint64_t count, bool othersFirst);
  static bool runNext(CUstream stream);

  int current = -1;
  std::map<uint64_t, Allocation> allocations;
  uint64_t usedBytes = 0;
  std::deque<CUstream_st> streams;
  std::string failure;
};
Machine &machine();

} // namespace emulator

#endif // EPL_TEST_EMULATOR_MACHINE_H
