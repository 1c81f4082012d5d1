// Where the records of a file lie, without memory that grows with the file.

#include "Data/RecordIndex.h"

#include "Support/File.h"

namespace epl::runtime {

static ScratchFile &sharedFile() {
  static ScratchFile file;
  return file;
}

void RecordIndex::add(Extent extent) {
  constexpr size_t block = 256;
  if (newest.size() == block) {
    if (spilled == 0)
      start = sharedFile().size();
    sharedFile().append(std::as_bytes(std::span(newest)));
    spilled += block;
    newest.clear();
  }
  newest.push_back(extent);
}

RecordIndex::Extent RecordIndex::operator[](int64_t record) const {
  if (record >= spilled)
    return newest[record - spilled];
  Extent extent{};
  sharedFile().read(start + record * sizeof(Extent),
                    std::as_writable_bytes(std::span(&extent, 1)));
  return extent;
}

} // namespace epl::runtime
