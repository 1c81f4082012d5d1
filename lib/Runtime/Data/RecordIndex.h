// Where the records of a file lie, without memory that grows with the file.

#ifndef EPL_RUNTIME_DATA_RECORDINDEX_H
#define EPL_RUNTIME_DATA_RECORDINDEX_H

#include <cstdint>
#include <vector>

namespace epl::runtime {

/// Entries go, a block at a time, to a scratch file that all indices share. So
/// one must be complete before the next is begun.
class RecordIndex {
public:
  struct Extent {
    int64_t offset;
    int64_t bytes;
  };

  void add(Extent extent);
  int64_t size() const { return spilled + std::ssize(newest); }
  Extent operator[](int64_t record) const;

private:
  /// In the scratch file.
  int64_t start = 0;
  int64_t spilled = 0;
  std::vector<Extent> newest;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_RECORDINDEX_H
