#include "Data/StreamFeed.h"

#include "Support/File.h"
#include "Support/Messages.h"
#include "Support/Threads.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace epl::runtime {
namespace {

constexpr int streamVersion = 1;
/// In the place of a message's size, it asks for the next batch.
constexpr int64_t request = -1;

nlohmann::json describeColumn(const Tensor &tensor) {
  return {{"name", tensor.name},
          {"dtype", nameOf(tensor.type)},
          {"shape", Shape(tensor.shape.begin() + 1, tensor.shape.end())}};
}

class StreamFeed : public BatchFeed {
public:
  StreamFeed(const std::string &path, const Program &program,
             const std::string &function, FeedPlan wanted)
      : plan(std::move(wanted)),
        link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_un address{.sun_family = AF_UNIX};
    if (path.size() >= sizeof address.sun_path)
      fail("the path of --stream is too long for a socket");
    std::ranges::copy(path, address.sun_path);
    if (connect(link.get(), reinterpret_cast<sockaddr *>(&address),
                sizeof address) != 0)
      failWithErrno("cannot connect to", path);

    std::vector<Tensor> inputs = program.inputsOf(function);
    batch.columns.resize(plan.columnCount);
    for (size_t column : plan.ownColumns)
      batch.columns[column].resize(inputs[column].bytes());
    batch.after = plan.start;
    greet(program, function, inputs);
  }

  const Batch *next() override {
    if (plan.batches-- <= 0)
      return nullptr;
    send(std::as_bytes(std::span(&request, 1)));
    batch.firstExample += batch.validRows;
    receive(std::as_writable_bytes(std::span(&batch.validRows, 1)));
    if (batch.validRows == 0)
      return nullptr;
    if (batch.validRows < 0 || batch.validRows > plan.batchSize ||
        (batch.validRows < plan.batchSize && needsWholeBatches))
      fail("--stream gave ", batch.validRows, " examples for a batch of ",
           plan.batchSize);
    for (size_t column : plan.ownColumns)
      receive(batch.columns[column]);
    return &batch;
  }

  void reply(std::span<const std::byte> bytes) override {
    int64_t size = std::ssize(bytes);
    send(std::as_bytes(std::span(&size, 1)));
    send(bytes);
  }

private:
  void greet(const Program &program, const std::string &function,
             const std::vector<Tensor> &inputs) {
    needsWholeBatches =
        plan.leavesOutShortBatch ||
        std::ranges::any_of(program.stages, [&](const Stage &stage) {
          return stage.functions.at(function).wholeBatches;
        });
    int64_t rows = plan.batchSize / plan.replicas;
    nlohmann::json hello{{"version", streamVersion},
                         {"ranks", program.ranks()},
                         {"batch_size", plan.batchSize},
                         {"batches_done", plan.batchesDone},
                         {"whole_batches", needsWholeBatches},
                         {"first_row", rows * plan.replica},
                         {"rows", rows},
                         {"reads", plan.ownColumns},
                         {"inputs", nlohmann::json::array()},
                         {"outputs", nlohmann::json::array()}};
    for (const Tensor &input : inputs)
      hello["inputs"].push_back(describeColumn(input));
    for (const Output &output :
         program.stages.front().functions.at(function).outputs)
      if (output.perExample)
        hello["outputs"].push_back(describeColumn(output));
    std::string text = hello.dump();
    reply(std::as_bytes(std::span(text)));
  }

  [[noreturn]] static void failAsClosed() {
    fail("the process behind --stream has gone");
  }

  void send(std::span<const std::byte> bytes) {
    if (!writeAll(link.get(), bytes))
      failAsClosed();
  }

  void receive(std::span<std::byte> target) {
    while (!target.empty()) {
      // A rank that waits for a slow source has not frozen.
      pulse();
      pollfd ready{link.get(), POLLIN};
      if (poll(&ready, 1, /*milliseconds=*/50) <= 0)
        continue;
      ssize_t count = read(link.get(), target.data(), target.size());
      if (count == 0 || (count < 0 && errno != EINTR))
        failAsClosed();
      target = target.subspan(std::max<ssize_t>(count, 0));
    }
  }

  FeedPlan plan;
  Descriptor link;
  Batch batch;
  bool needsWholeBatches = false;
};

} // namespace

std::unique_ptr<BatchFeed> createStreamFeed(const std::string &socket,
                                            const Program &program,
                                            const std::string &function,
                                            FeedPlan plan) {
  return std::make_unique<StreamFeed>(socket, program, function,
                                      std::move(plan));
}

} // namespace epl::runtime
