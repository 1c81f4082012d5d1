#include "Graph.h"

#include <algorithm>

namespace emulator {

static std::shared_ptr<Graph> capture;
static bool isCaptureBroken = false;

// CUDA would run such work at once, and leave it out of the graph.
Graph::Progress &Graph::progressOf(CUstream stream) {
  require(streams.contains(stream),
          "during a capture, work goes to a stream that has not joined it");
  return streams.at(stream);
}

void Graph::addWork(CUstream stream, std::function<CUstream_st::Work()> make) {
  ++progressOf(stream)[stream];
  nodes.push_back({stream, std::move(make)});
}

size_t Graph::addEvent(CUstream stream) {
  nodes.push_back({stream, {}, std::nullopt, progressOf(stream)});
  return nodes.size() - 1;
}

void Graph::addWait(CUstream stream, size_t event) {
  Progress &known = streams[stream];
  for (auto [other, count] : nodes[event].progress)
    known[other] = std::max(known[other], count);
  nodes.push_back({stream, {}, event});
}

void Graph::checkEnd(CUstream stream) const {
  require(stream == origin, "a capture ends on another stream than it began");
  Progress joined = streams.at(origin);
  for (auto [other, own] : streams)
    require(joined[other] == own[other], "a capture ends before stream ",
            other->number, " has joined it again");
}

void Graph::launch(CUstream stream) {
  refuseInCapture("launching a graph");
  branches[origin] = stream;
  std::vector<uint64_t> counts;
  for (const Node &node : nodes) {
    CUstream &branch = branches[node.stream];
    if (branch == nullptr)
      branch = machine().newStream();
    if (node.make)
      machine().issue(branch, node.make);
    else if (node.after)
      machine().enqueue(
          branch,
          {{}, branches[nodes[*node.after].stream], counts[*node.after]});
    counts.push_back(branch->issued());
  }
}

void beginCapture(CUstream stream) {
  refuseInCapture("beginning a capture");
  require(stream != nullptr, "a capture of the default stream");
  capture = std::make_shared<Graph>(stream);
  isCaptureBroken = false;
}

std::shared_ptr<Graph> endCapture(CUstream stream) {
  std::shared_ptr<Graph> graph = std::exchange(capture, nullptr);
  require(graph != nullptr, "the end of no capture");
  require(!isCaptureBroken, "the capture met an error");
  graph->checkEnd(stream);
  return graph;
}

Graph *capturedGraph() { return capture.get(); }

void refuseInCapture(const char *what) {
  isCaptureBroken |= capture != nullptr;
  require(capture == nullptr, what, " is not allowed during a capture");
}

} // namespace emulator
