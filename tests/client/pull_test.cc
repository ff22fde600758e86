// Pulls of several files.
#include "client/transfer/pull.h"

#include <map>
#include <set>

#include "client/transfer/file_source.h"
#include "tests/support/test_os.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

// A protobuf field with a length below 128.
std::string Delimited(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// Writes m.onnx, whose one tensor of two float32 values lies in m.data. The numbers are those of
// onnx.proto's fields.
void WriteOnnx(const Path& folder, const std::string& tensor, uint64_t seed) {
  const std::string location = Delimited(13, Delimited(1, "location") + Delimited(2, "m.data"));
  const std::string initializer = "\x08\x02\x10\x01" + Delimited(8, tensor) + location + "\x70\x01";
  WriteWholeFile(folder / "m.onnx",
                 "\x08\x08" + Delimited(7, Delimited(5, initializer)) + Delimited(8, "\x10\x11"));
  WriteWholeFile(folder / "m.data", RandomBytes(8, seed));
}

std::map<std::string, std::string> FilesIn(const Path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().filename()] = ReadWholeFile(entry.path());
  }
  return files;
}

TEST(Pull, AModelThatReplacesAnotherNeverMixesWithIt) {
  const TempFolder folder;
  WriteOnnx(folder / "out", "old", 1);
  WriteOnnx(folder / "new", "new", 2);
  const auto source = Must(OpenPath(folder / "new/m.onnx"));
  const auto before = FilesIn(folder / "out");

  TestOs os;
  for (int failing = 0;; ++failing) {
    os.SetHook([&, renames = 0](std::string_view operation, const Path&) mutable {
      if (operation != "rename") return OkStatus();
      // A crash at this moment would leave these files.
      const auto now = FilesIn(folder / "out");
      EXPECT_TRUE(now == before || !now.contains("m.onnx"));
      return renames++ == failing ? Error(StatusCode::kInternal, "injected") : OkStatus();
    });
    const Status status = Pull(*source, folder / "out/m.onnx", {}, {}, os).status();
    if (status.ok() && failing > 1) break;
    ASSERT_TRUE(Fails(status, StatusCode::kInternal, "injected"));
    ASSERT_EQ(FilesIn(folder / "out"), before) << failing;
  }
  EXPECT_EQ(FilesIn(folder / "out"), FilesIn(folder / "new"));
}

TEST(Pull, OldFilesThatCannotBePutBackAreKeptAndNamed) {
  const TempFolder folder;
  WriteOnnx(folder / "out", "old", 1);
  WriteOnnx(folder / "new", "new", 2);
  const auto before = FilesIn(folder / "out");

  TestOs os;
  os.SetHook([renames = 0](std::string_view operation, const Path&) mutable {
    return operation == "rename" && ++renames > 2 ? Error(StatusCode::kInternal, "outage")
                                                  : OkStatus();
  });
  const auto pulled =
      Pull(*Must(OpenPath(folder / "new/m.onnx")), folder / "out/m.onnx", {}, {}, os);
  ASSERT_TRUE(Fails(pulled.status(), StatusCode::kInternal, "names that end in .replaced-"));
  std::map<std::string, std::string> kept;
  for (const auto& [name, bytes] : FilesIn(folder / "out")) kept[Path(name).stem()] = bytes;
  EXPECT_EQ(kept, before);
}

// Each file must be synced before the folder is moved into place, by itself or with all the others.
TEST(Pull, ManyFilesAreDurableBeforeTheyAppear) {
  const TempFolder folder;
  for (int i = 0; i < 150; ++i)
    WriteWholeFile(folder / fmt::format("in/{}.txt", i), RandomBytes(i % 50, i));
  const auto source = Must(OpenPath(folder / "in"));

  for (const bool may_sync_whole : {true, false}) {
    TestOs os;
    std::set<Path> unsynced;
    Path file_system;
    os.SetHook([&](std::string_view operation, const Path& path) {
      if (operation == "open file system") {
        if (!may_sync_whole) return Invalid("not here");
        if (Os::Real().OpenFileSystem(path)) file_system = path;
      }
      if (operation == "create") unsynced.insert(path);
      if (operation == "sync") unsynced.erase(path);
      if (operation == "sync" && path == file_system) unsynced.clear();
      return operation == "rename" && !unsynced.empty() ? Damaged("not synced") : OkStatus();
    });
    const Path out = folder / (may_sync_whole ? "whole" : "singly");
    ASSERT_OK(Pull(*source, out, {}, {}, os));
    EXPECT_EQ(FilesIn(out), FilesIn(folder / "in"));
  }
}

}  // namespace
}  // namespace tensorkeep
