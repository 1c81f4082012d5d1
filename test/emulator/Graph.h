// Stream capture. A graph keeps each piece of work with the arguments that it
// had when it was captured, and the waits between the streams.

#ifndef EPL_TEST_EMULATOR_GRAPH_H
#define EPL_TEST_EMULATOR_GRAPH_H

#include "Machine.h"

#include <optional>

namespace emulator {

class Graph : public std::enable_shared_from_this<Graph> {
public:
  explicit Graph(CUstream origin) : origin(origin) { streams[origin]; }

  void addWork(CUstream stream, std::function<CUstream_st::Work()> make);
  /// Returns its node.
  size_t addEvent(CUstream stream);
  /// The stream thereby joins the capture.
  void addWait(CUstream stream, size_t event);

  /// Refuses a capture that ends elsewhere than it began, or before its first
  /// stream has waited for all the work of the others.
  void checkEnd(CUstream stream) const;
  void launch(CUstream stream);
  void clear() { nodes.clear(); }

private:
  /// For each stream, how many pieces of its work are known to be done.
  using Progress = std::map<CUstream, size_t>;

  struct Node {
    CUstream stream;
    /// Work has this, a wait has `after`, and an event has `progress`.
    std::function<CUstream_st::Work()> make;
    std::optional<size_t> after;
    Progress progress;
  };

  Progress &progressOf(CUstream stream);

  CUstream origin;
  std::vector<Node> nodes;
  std::map<CUstream, Progress> streams;
  /// A launch does not use the streams that were captured.
  std::map<CUstream, CUstream> branches;
};

void beginCapture(CUstream stream);
std::shared_ptr<Graph> endCapture(CUstream stream);
/// Null outside a capture.
Graph *capturedGraph();
/// In a capture, this is a violation, and the capture then ends in an error.
void refuseInCapture(const char *what);

} // namespace emulator

#endif // EPL_TEST_EMULATOR_GRAPH_H
