#include "Driver/Trace.h"

#include "Support/File.h"
#include "Support/Messages.h"

namespace epl::runtime {

void writeTrace(const Profile &profile, Network &network,
                const std::string &path) {
  const Place &place = network.place();
  std::vector<std::string> parts = network.gather(
      concat(profile.traceEvents(network.rank()),
             R"({"ph":"M","name":"process_name","pid":)", network.rank(),
             R"(,"args":{"name":"rank )", network.rank(), ": replica ",
             place.replica, ", stage ", place.stage, R"("}})"));
  network.onFirstRank([&] {
    std::string text;
    for (const std::string &part : parts)
      text += (text.empty() ? "{\"traceEvents\":[\n" : ",\n") + part;
    text += "\n]}\n";
    OutputFile file(path);
    file.write(0, std::as_bytes(std::span(text)));
    file.commit();
  });
}

} // namespace epl::runtime
