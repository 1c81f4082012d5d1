// An event file for TensorBoard.

#include "Driver/TensorBoardWriter.h"

#include "Event.pb.h"
#include "Support/Checksum.h"
#include "Support/Messages.h"

#include <chrono>
#include <fcntl.h>
#include <iomanip>
#include <sys/stat.h>

namespace epl::runtime {

static proto::Event eventAt(int64_t step) {
  proto::Event event;
  event.set_wall_time(std::chrono::duration<double>(
                          std::chrono::system_clock::now().time_since_epoch())
                          .count());
  event.set_step(step);
  return event;
}

TensorBoardWriter::TensorBoardWriter(const std::string &folder) {
  proto::Event event = eventAt(0);
  // TensorBoard reads a folder's files in the order of their names.
  path = concat(folder, "/events.out.tfevents.", std::fixed,
                std::setprecision(6), event.wall_time(), ".epl");
  file = Descriptor(
      open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE));
  if (!file)
    failWithErrno("cannot write", path);
  event.set_file_version("brain.Event:2");
  append(event.SerializeAsString());
}

void TensorBoardWriter::write(int64_t step, const Scalars &scalars) {
  proto::Event event = eventAt(step);
  for (const auto &[tag, value] : scalars) {
    proto::Event::Scalar &scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(tag);
    scalar.set_value(static_cast<float>(value));
  }
  append(event.SerializeAsString());
}

void TensorBoardWriter::forgetFrom(int64_t step) {
  proto::Event event = eventAt(step);
  event.mutable_session_log()->set_status(1);
  append(event.SerializeAsString());
}

void TensorBoardWriter::append(const std::string &event) {
  if (!writeAll(file.get(), bytesOf(frameRecord(event))))
    failWithErrno("cannot write", path);
}

} // namespace epl::runtime
