// Takes the names from Open MPI's shared-memory files.

#include "Collectives/MpiSegments.h"

#include "Support/File.h"

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace epl::runtime {

std::set<std::string> MpiSegments::findMapped() {
  std::set<std::string> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::filesystem::path path =
        line.substr(std::min(line.find('/'), line.size()));
    if (path.filename().string().starts_with("sm_segment."))
      found.insert(path);
  }
  return found;
}

void MpiSegments::unlink(std::set<std::string> mapped) {
  paths = std::move(mapped);
  std::erase_if(paths, [](const std::string &path) {
    return ::unlink(path.c_str()) != 0;
  });
}

void MpiSegments::putBackNames() const {
  for (const std::string &path : paths)
    Descriptor created(
        open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
}

} // namespace epl::runtime
