// NumPy's .npy and .npz files.

#ifndef EPL_RUNTIME_DATA_NUMPY_H
#define EPL_RUNTIME_DATA_NUMPY_H

#include "Data/Formats.h"

#include <map>

namespace epl::runtime {

/// An array, or one field of an array of records.
struct NumpyArray {
  std::shared_ptr<const InputFile> file;
  /// For messages.
  std::string path;
  /// As the file spells it, for example "<U8".
  std::string typeName;
  /// None for a type that cannot be read. Such an array may still be ignored.
  std::optional<ElementType> type;
  bool isBigEndian = false;
  bool isColumnMajor = false;
  Shape shape;
  int64_t offset = 0;
  /// In bytes, unless it is column-major.
  int64_t rowStride = 0;
};

using NumpyArrays = std::map<std::string, NumpyArray>;

/// The fields of the array in those bytes of a file; or else the array itself,
/// under an empty name.
NumpyArrays readNpy(const std::shared_ptr<const InputFile> &file,
                    const std::string &path, int64_t offset, int64_t bytes);

/// Only the arrays of `columns` are opened; the others have no type.
NumpyArrays readNpz(const std::string &path,
                    const std::vector<ColumnRequest> &columns);

class NumpySource final : public ColumnSource {
public:
  NumpySource(std::string path, NumpyArrays arrays)
      : path(std::move(path)), arrays(std::move(arrays)) {}

  /// Adds a column that is a file of its own.
  void addFile(const std::string &column, const NumpyArray &array);

  ColumnType storedType(const std::string &column) const override;
  std::unique_ptr<ColumnReader> open(const std::string &column,
                                     const ColumnType &type) const override;

private:
  const NumpyArray &lookUp(const std::string &column) const;

  std::string path;
  NumpyArrays arrays;
  bool isFilePerColumn = false;
};

} // namespace epl::runtime

#endif // EPL_RUNTIME_DATA_NUMPY_H
