// Finds the arrays in a .npz file, which is a ZIP archive of .npy files.

#include "Data/Numpy.h"
#include "Support/Messages.h"

#include <zlib.h>

#include <algorithm>

namespace epl::runtime {
namespace {

constexpr int64_t largestDirectory = 32 << 20;
/// In a field of 32 bits: the value is in a ZIP64 record.
constexpr uint32_t elsewhere = UINT32_MAX;

struct Member {
  std::string name;
  int method = 0;
  uint32_t checksum = 0;
  uint64_t packedBytes = 0;
  uint64_t bytes = 0;
  /// Of its local header.
  uint64_t offset = 0;
};

class Archive {
public:
  explicit Archive(const std::string &path)
      : file(std::make_shared<InputFile>(path)) {}

  std::vector<Member> members() const {
    std::string directory = readDirectory();
    std::vector<Member> found;
    for (std::string_view rest = directory; !rest.empty();) {
      constexpr size_t fixed = 46;
      if (rest.size() < fixed || !rest.starts_with("PK\1\2"))
        reject("its directory is damaged");
      size_t nameBytes = numberAt<uint16_t>(rest, 28);
      size_t extraBytes = numberAt<uint16_t>(rest, 30);
      size_t end =
          fixed + nameBytes + extraBytes + numberAt<uint16_t>(rest, 32);
      if (end > rest.size())
        reject("its directory is damaged");
      found.push_back(
          {std::string(rest.substr(fixed, nameBytes)),
           numberAt<uint16_t>(rest, 10), numberAt<uint32_t>(rest, 16),
           numberAt<uint32_t>(rest, 20), numberAt<uint32_t>(rest, 24),
           numberAt<uint32_t>(rest, 42)});
      widen(found.back(), rest.substr(fixed + nameBytes, extraBytes));
      rest.remove_prefix(end);
    }
    return found;
  }

  NumpyArrays open(const Member &member) const {
    std::string header = read(member.offset, 30);
    uint64_t start = member.offset + header.size() +
                     numberAt<uint16_t>(header, 26) +
                     numberAt<uint16_t>(header, 28);
    checkWithin(start, member.packedBytes);
    if (member.method == 0)
      return readNpy(file, file->path(), start, member.packedBytes);
    if (member.method != Z_DEFLATED)
      reject(quote(member.name), " is packed by an unknown method");
    std::shared_ptr<InputFile> unpacked = unpack(member, start);
    return readNpy(unpacked, file->path(), 0, unpacked->size());
  }

private:
  template <typename... Parts>
  [[noreturn]] void reject(const Parts &...parts) const {
    fail(quote(file->path()), " is not a valid .npz file: ", parts...);
  }

  void checkWithin(uint64_t offset, uint64_t bytes) const {
    auto size = static_cast<uint64_t>(file->size());
    if (offset > size || bytes > size - offset)
      reject("it points past its end");
  }

  std::string read(uint64_t offset, uint64_t bytes) const {
    checkWithin(offset, bytes);
    return file->readText(offset, bytes);
  }

  std::string readDirectory() const {
    constexpr size_t endBytes = 22;
    constexpr size_t locatorBytes = 20;
    int64_t tailBytes =
        std::min<int64_t>(file->size(), locatorBytes + endBytes + UINT16_MAX);
    std::string tail = read(file->size() - tailBytes, tailBytes);
    size_t end = tail.rfind("PK\5\6", tail.size() - endBytes);
    if (tail.size() < endBytes || end == std::string::npos)
      reject("it is truncated, or no ZIP archive");
    uint64_t bytes = numberAt<uint32_t>(tail, end + 12);
    uint64_t offset = numberAt<uint32_t>(tail, end + 16);
    if (end >= locatorBytes && tail.substr(end - locatorBytes, 4) == "PK\6\7") {
      std::string wide = read(numberAt<uint64_t>(tail, end - 12), 56);
      bytes = numberAt<uint64_t>(wide, 40);
      offset = numberAt<uint64_t>(wide, 48);
    }
    if (bytes > largestDirectory)
      reject("it claims a directory of ", bytes, " bytes, and the limit is ",
             largestDirectory);
    return read(offset, bytes);
  }

  void widen(Member &member, std::string_view extras) const {
    while (extras.size() >= 4) {
      std::string_view body = extras.substr(4, numberAt<uint16_t>(extras, 2));
      bool isZip64 = numberAt<uint16_t>(extras, 0) == 1;
      extras.remove_prefix(4 + body.size());
      for (uint64_t *field :
           {&member.bytes, &member.packedBytes, &member.offset}) {
        if (isZip64 && *field == elsewhere && body.size() >= 8) {
          *field = numberAt<uint64_t>(body, 0);
          body.remove_prefix(8);
        }
      }
    }
  }

  /// Shuffling reads rows in any order, which a packed stream does not allow.
  std::shared_ptr<InputFile> unpack(const Member &member,
                                    uint64_t start) const {
    constexpr uint64_t piece = 1 << 18;
    z_stream stream{};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
      throw std::bad_alloc();
    std::unique_ptr<z_stream, int (*)(z_streamp)> closer(&stream, inflateEnd);
    ScratchFile scratch;
    std::string packed;
    std::vector<Bytef> plain(piece);
    uLong checksum = 0;
    int status = Z_OK;
    while (status == Z_OK && stream.total_out <= member.bytes) {
      if (stream.avail_in == 0) {
        packed = read(start + stream.total_in,
                      std::min(piece, member.packedBytes - stream.total_in));
        stream.next_in = reinterpret_cast<Bytef *>(packed.data());
        stream.avail_in = packed.size();
      }
      stream.next_out = plain.data();
      stream.avail_out = piece;
      status = inflate(&stream, Z_NO_FLUSH);
      std::span made = std::span(plain).first(piece - stream.avail_out);
      checksum = crc32(checksum, made.data(), made.size());
      scratch.append(std::as_bytes(made));
    }
    if (status != Z_STREAM_END || stream.total_out != member.bytes ||
        checksum != member.checksum)
      reject(quote(member.name), " is damaged");
    return std::make_shared<InputFile>(std::move(scratch));
  }

  std::shared_ptr<InputFile> file;
};

} // namespace

NumpyArrays readNpz(const std::string &path,
                    const std::vector<ColumnRequest> &columns) {
  Archive archive(path);
  NumpyArrays arrays;
  for (const Member &member : archive.members()) {
    if (!member.name.ends_with(".npy"))
      continue;
    std::string name = member.name.substr(0, member.name.size() - 4);
    NumpyArray &array = arrays[name] = {nullptr, path, "records"};
    if (std::ranges::count(columns, name, &ColumnRequest::name) > 0)
      if (NumpyArrays inside = archive.open(member); inside.contains(""))
        array = inside.at("");
  }
  return arrays;
}

} // namespace epl::runtime
