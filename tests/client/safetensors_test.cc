#include "client/transfer/file_source.h"
#include "client/transfer/pull.h"
#include "core/manifest/manifest.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

std::string Safetensors(const std::string& header, uint64_t data_size) {
  std::string file;
  AppendLittle(uint64_t{header.size()}, file);
  return file + header + RandomBytes(data_size, 1);
}

std::string TensorJson(const std::string& name, const std::string& dtype, const std::string& shape,
                       const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":{}}})", name, dtype, shape,
                     offsets);
}

class FilesTest : public testing::Test {
 protected:
  StatusOr<std::unique_ptr<Source>> OpenBytes(const std::string& bytes) {
    WriteWholeFile(folder_ / "in/model.safetensors", bytes);
    return OpenPath(folder_ / "in/model.safetensors");
  }

  static std::vector<std::string> NamesOf(const Source& source) {
    std::vector<std::string> names;
    for (const Entry& entry : ListEntries(source.manifest())) names.emplace_back(entry.name);
    return names;
  }

  const TempFolder folder_;
  const std::string a_ = TensorJson("a", "F32", "[2]", "[0,8]");
  const std::string good_ =
      Safetensors("{" + TensorJson("b", "I16", "[]", "[8,10]") + "," + a_ + "}  ", 10);
};

TEST_F(FilesTest, EachWayToBeMalformedHasItsOwnError) {
  const auto one = [](const char* dtype, const char* shape, const char* offsets) {
    return Safetensors("{" + TensorJson("t", dtype, shape, offsets) + "}", 8);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "it is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "Git LFS pointer"},
      {"\n<!DOCTYPE html><title>403</title>", "an HTML page"},
      {std::string(600, '\0'), "all zeros"},
      {RandomBytes(600, 2), "not a safetensors file"},
      {Safetensors("[1]", 0), "not a JSON object"},
      {Safetensors("{\"a\":", 0), "not valid JSON"},
      {Safetensors("{\"\xff\":1}", 0), "not valid JSON"},
      {Safetensors("{\"a\":1}", 0), "tensor \"a\" has no dtype"},
      {Safetensors("{\"a\":" + std::string(100'000, '['), 0), "too deeply nested"},
      {Safetensors(R"({"__metadata__":{"step":5}})", 0), "strings to strings"},
      {Safetensors("{" + a_ + "," + a_ + "}", 8), "names \"a\" twice"},
      {Safetensors("{" + a_ + "," + TensorJson("b", "U8", "[4]", "[6,10]") + "}", 10),
       R"(tensor "b" overlaps tensor "a")"},
      {one("F128", "[1]", "[0,8]"), "unknown dtype \"F128\""},
      {one("F32", "[-2]", "[0,8]"), "not a list of whole numbers"},
      {one("F32", "[2]", "[0]"), "not two whole numbers"},
      {one("F32", "[4611686018427387906]", "[0,8]"), "overflows"},
      {one("F32", "[3]", "[0,8]"), "needs 12 bytes"},
      {one("F4", "[15]", "[0,8]"), "do not fill whole bytes"},
      {one("F32", "[1]", "[4,8]"), "a gap of 4 bytes"},
      {one("F32", "[1]", "[0,4]"), "goes on for 4 bytes"},
      {one("F32", "[25]", "[0,100]"), "tensor \"t\" needs 100 bytes, but the file ends after 8"},
  };
  for (const auto& [bytes, message] : cases) EXPECT_TRUE(IsRefused(OpenBytes(bytes), message));
}

TEST_F(FilesTest, AFileCutAtAnyLengthIsSaidToBeCutShort) {
  for (size_t size = 1; size < good_.size(); ++size)
    EXPECT_TRUE(IsRefused(OpenBytes(good_.substr(0, size)), "cut short")) << size;
}

TEST_F(FilesTest, AFileThatChangesAfterItWasScannedIsNotRead) {
  const std::unique_ptr<Source> source = Must(OpenBytes(good_));
  WriteWholeFile(folder_ / "in/model.safetensors", good_ + "x");
  std::string bytes(8, '\0');
  EXPECT_TRUE(IsRefused(source->ReadOne({0}, AsMutableBytes(bytes), v1::BYTE_ORDER_LITTLE),
                        "changed while"));
}

TEST_F(FilesTest, NamesThatCollideInAFolderAreKeptApart) {
  WriteWholeFile(folder_ / "in/one.safetensors", good_);
  WriteWholeFile(folder_ / "in/sub/two.safetensors", Safetensors("{" + a_ + "}", 8));
  WriteWholeFile(folder_ / "in/b", "a file that is named like a tensor");
  WriteWholeFile(folder_ / "in/._one.safetensors", "left by macOS");
  EXPECT_EQ(NamesOf(*Must(OpenPath(folder_ / "in"))),
            (std::vector<std::string>{"one.safetensors:a", "b", "sub/two.safetensors:a",
                                      "._one.safetensors", "b~2"}));
}

TEST_F(FilesTest, AnIndexMustMatchItsShardsAndStayInItsFolder) {
  WriteWholeFile(folder_ / "in/s1.safetensors", good_);
  const auto open = [&](const std::string& index) {
    WriteWholeFile(folder_ / "in/model.safetensors.index.json", index);
    return OpenPath(folder_ / "in/model.safetensors.index.json");
  };
  EXPECT_OK(
      open("\xEF\xBB\xBF{\r\n \"metadata\": {\"x\": [{}]},\r\n \"weight_map\": {\"a\": "
           "\"./s1.safetensors\"}}\r\n"));
  EXPECT_TRUE(IsRefused(open(R"({"weight_map": {"a": "s2.safetensors"}})"), "which is missing"));
  EXPECT_TRUE(IsRefused(OpenPath(folder_ / "in"), "which is missing"));
  EXPECT_TRUE(IsRefused(open(R"({"weight_map": {"z": "s1.safetensors"}})"), "does not hold it"));
  EXPECT_TRUE(
      IsRefused(open(R"({"weight_map": {"a": "../in/s1.safetensors"}})"), "leaves the folder"));
  EXPECT_TRUE(IsRefused(open(R"({"weight_map": {"a": 1}})"), "must map names to files"));
  EXPECT_TRUE(IsRefused(open("{}"), "no \"weight_map\""));
}

TEST_F(FilesTest, AFolderThatLinksToItselfIsRefused) {
  WriteWholeFile(folder_ / "in/sub/x", "x");
  std::filesystem::create_directory_symlink("..", folder_ / "in/sub/up");
  EXPECT_TRUE(IsRefused(OpenPath(folder_ / "in"), "links to a folder that contains it"));
}

TEST_F(FilesTest, APullIntoAFolderGoesDownOnlyOnce) {
  const std::unique_ptr<Source> source = Must(OpenBytes(good_));
  std::filesystem::create_directory_symlink(".", folder_ / "model.safetensors");
  EXPECT_TRUE(IsRefused(Pull(*source, folder_.path()), "is a folder"));
}

TEST_F(FilesTest, APullThatFailsAtAnyStepLeavesNothingUnderItsName) {
  WriteWholeFile(folder_ / "in/sub/config.json", "{}");
  ASSERT_OK(OpenBytes(good_));
  const std::unique_ptr<Source> source = Must(OpenPath(folder_ / "in"));
  TestOs os;
  int failures = 0;
  for (;; ++failures) {
    os.SetHook([&, left = failures](std::string_view operation, const Path& path) mutable {
      // Syncing the parent comes after the rename.
      return TestOs::Changes(operation) && operation != "remove" && path != folder_.path() &&
                     left-- == 0
                 ? Error(StatusCode::kResourceExhausted, "full")
                 : OkStatus();
    });
    if (Pull(*source, folder_ / "out", {}, {}, os).ok()) break;
    ASSERT_EQ(Must(os.List(folder_.path())), std::vector<std::string>{"in"});
  }
  EXPECT_GE(failures, 8);
  EXPECT_EQ(ReadWholeFile(folder_ / "out/model.safetensors"), good_);
}

}  // namespace
}  // namespace tensorkeep
