// Conversions, safetensors files and output files.

#include "Helpers.h"

#include <cmath>
#include <csignal>
#include <random>
#include <sys/resource.h>

namespace epl::runtime {
namespace {

namespace fs = std::filesystem;
using enum ElementType;
using Files = InFolder;

/// The converted value, or the text of a lost one after "lost ".
template <typename To, typename From>
std::string convert(ElementType from, From value, ElementType to) {
  To result{};
  auto lost = convertElements(from, reinterpret_cast<std::byte *>(&value), to,
                              reinterpret_cast<std::byte *>(&result), 1);
  return lost ? "lost " + lost->text : testing::PrintToString(result);
}

TEST(Conversion, KeepsValuesOrRefuses) {
  EXPECT_EQ(convert<float>(U8, uint8_t{255}, F32), "255");
  EXPECT_EQ(convert<int64_t>(I8, int8_t{-3}, I64), "-3");
  EXPECT_EQ(convert<float>(BF16, uint16_t{0xc020}, F32), "-2.5");
  EXPECT_EQ(convert<float>(F64, 0.1, F32), "0.1");
  EXPECT_EQ(convert<int32_t>(F64, -0x1p31, I32), "-2147483648");
  EXPECT_EQ(convert<bool>(F32, 1.0F, Bool), "true");
  EXPECT_EQ(convert<float>(F64, 1e300, F32), "lost 1e+300");
  EXPECT_EQ(convert<float>(I32, 16777217, F32), "lost 16777217");
  EXPECT_EQ(convert<int32_t>(F64, 0x1p31, I32), "lost 2147483648");
  EXPECT_EQ(convert<int64_t>(F32, 1.5F, I64), "lost 1.5");
  EXPECT_EQ(convert<int64_t>(F32, NAN, I64), "lost nan");
  EXPECT_EQ(convert<int64_t>(U64, UINT64_MAX, I64),
            "lost 18446744073709551615");
  EXPECT_EQ(convert<bool>(Bool, uint8_t{2}, Bool), "lost 2");
}

TEST(Conversion, AgreesWithTheCompilerOnEveryHalf) {
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    auto half = std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
    float got = 0;
    ASSERT_FALSE(convertElements(F16, reinterpret_cast<std::byte *>(&half), F32,
                                 reinterpret_cast<std::byte *>(&got), 1));
    ASSERT_TRUE(got == static_cast<float>(half) ||
                (std::isnan(got) && half != half))
        << bits;
  }
}

std::string fileWith(const std::string &header, size_t dataBytes) {
  uint64_t length = header.size();
  return std::string(reinterpret_cast<char *>(&length), 8) + header +
         std::string(dataBytes, '\0');
}

std::string errorOfReading(const std::string &content) {
  std::ofstream("f") << content;
  return errorOf([] { SafetensorsReader("f").find("a"); });
}

std::string entry(const std::string &name, const std::string &shape,
                  const std::string &offsets, const std::string &type = "F32") {
  return '"' + name + R"(":{"dtype":")" + type + R"(","shape":[)" + shape +
         R"(],"data_offsets":[)" + offsets + "]}";
}

TEST_F(Files, BrokenHeadersAreRefused) {
  std::string a = entry("a", "2", "0,8");
  EXPECT_EQ(errorOfReading(fileWith("{" + a + "}", 8)), "");
  EXPECT_EQ(errorOfReading(
                fileWith("{" + entry("b", "2", "0,2", "F8_E4M3") + "}", 2)),
            "");
  for (const auto &[content, message] :
       std::vector<std::pair<std::string, std::string>>{
           {"",
            "'f' is not a valid safetensors file: it is truncated, at 0 bytes"},
           {"label,x\n1,2\n", "and the limit is 33554432"},
           {fileWith("{" + a + "}", 0).substr(0, 20),
            "its header ends at byte"},
           {fileWith("{" + a + "}", 7), "it is truncated: its tensors end"},
           {fileWith("{" + a + "}", 9), "1 byte after its last tensor"},
           {fileWith("{" + a, 8), "stops being JSON at byte"},
           {fileWith("[]", 0), "not a JSON object"},
           {fileWith(std::string(100000, '['), 0), "nested too deeply"},
           {fileWith("{" + a + "," + a + "}", 8), "has 'a' twice"},
           {fileWith(R"({"a":1})", 0), "'a' has no dtype"},
           {fileWith("{" + entry("a", "-2", "0,8") + "}", 8), "no valid shape"},
           {fileWith("{" + entry("a", "4294967296,4294967296", "0,0") + "}", 0),
            "no valid shape"},
           {fileWith("{" + entry("a", "2", "8,0") + "}", 8),
            "no valid data_offsets"},
           {fileWith("{" + entry("a", "3", "0,8") + "}", 8),
            "does not fit f32 of shape [3]"},
           {fileWith("{" + entry("a", "2", "4,12") + "}", 12), "follows a gap"},
           {fileWith("{" + a + "," + entry("b", "2", "4,12") + "}", 12),
            "'b' overlaps"},
           {fileWith("{" + entry("a", "2", "0,2", "F8_E4M3") + "}", 2),
            "unsupported type 'F8_E4M3'"}})
    EXPECT_THAT(errorOfReading(content), HasSubstr(message));
  EXPECT_EQ(errorOf([] { SafetensorsReader("no\n"); }),
            "cannot read 'no\\x0a': No such file or directory");
  EXPECT_THAT(errorOf([] { SafetensorsReader("."); }),
              HasSubstr("not a regular file"));
}

TEST_F(Files, DamagedHeadersAreRefusedOrStillReadable) {
  std::string whole = fileWith("{" + entry("a", "2,3", "0,24") + "," +
                                   entry("b", "1", "24,32", "I64") + "}",
                               32);
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    std::string damaged = whole;
    damaged[random() % (whole.size() - 32)] = "0129-.e,:[]{}\"x"[random() % 15];
    std::string error = errorOfReading(damaged);
    if (error.empty())
      EXPECT_LE(readTensor<float>("f", "a").size(), 6U);
    else
      EXPECT_THAT(error, testing::StartsWith("'f'"));
  }
}

TEST_F(Files, WriterAlignsTensorsAndReaderNoticesShrinking) {
  writeTensors("f", {{"flag", Bool, {1}, std::vector<uint8_t>{1}},
                     {"n", I64, {}, std::vector<int64_t>{-7}}});
  EXPECT_THAT(readTensor<int64_t>("f", "n"), ElementsAre(-7));
  SafetensorsReader file("f");
  EXPECT_EQ(file.find("n")->offset % 8, 0);
  fs::resize_file("f", 10);
  std::byte value{};
  EXPECT_THAT(
      errorOf([&] { file.read(*file.find("flag"), 0, 1, Bool, &value); }),
      HasSubstr("became shorter"));
}

TEST_F(Files, OutputAppearsOnlyOnCommitAndThroughLinks) {
  std::ofstream("out") << "old";
  fs::create_symlink("out", "link");
  for (bool commit : {false, true}) {
    {
      OutputFile file("link");
      file.write(0, std::as_bytes(std::span("new", 3)));
      if (commit)
        file.commit();
    }
    EXPECT_EQ(readText("out"), commit ? "new" : "old");
    EXPECT_EQ(std::distance(fs::directory_iterator("."), {}), 2);
  }
}

TEST_F(Files, UnwritableOutputIsAnError) {
  EXPECT_THAT(errorOf([] { OutputFile::checkWritable("no/out", 0); }),
              HasSubstr("'no/out': No such file"));
  EXPECT_THAT(errorOf([] { OutputFile::checkWritable(".", 0); }),
              HasSubstr("not a regular file"));
  EXPECT_THAT(errorOf([] { OutputFile::checkWritable("out", INT64_MAX); }),
              HasSubstr("its disk has"));

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit tight{100, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string error = errorOf(
      [] { writeTensors("out", {{"a", F32, {99}, std::vector<float>(99)}}); });
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(error, "cannot write 'out': File too large");
  EXPECT_TRUE(fs::is_empty("."));
}

} // namespace

} // namespace epl::runtime
