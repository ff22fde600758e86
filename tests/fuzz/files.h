// Fuzzing the file formats by pushing and pulling, all in memory.
//
// An input is a list of parts, which make one file or a folder. Checksums and lengths around a part
// are computed afterwards, so that they do not stand in the way of changes to it.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/transfer/options.h"
#include "core/manifest/source.h"
#include "core/os/os.h"

namespace tensorkeep::fuzz {

// The label says where the bytes go:
//   FILE         at the end of the file
//   FILE#        the same, behind their 64-bit length
//   FILE|MEMBER  into a zip archive
//   FILE*MEMBER  the same, deflated
std::string Part(std::string_view label, std::string_view bytes);

// A part for each member of a zip archive; nothing for another file.
std::string PartsOfZip(std::string_view name, const std::string& file);

// The files of an input, as a folder that can only be read.
class MemoryFolder final : public Os {
 public:
  explicit MemoryFolder(std::string_view input);

  const std::map<std::string, std::string>& files() const { return files_; }
  // Of the one file, or else of the folder. The source must not outlive this.
  StatusOr<std::unique_ptr<Source>> Push();

  StatusOr<std::unique_ptr<File>> Open(const Path& path, OpenMode mode) override;
  StatusOr<FileInfo> Stat(const Path& path) override;
  StatusOr<std::vector<std::string>> List(const Path& directory) override;

  int64_t NowUnixMs() override { return 0; }
  Status SetMode(const Path& /*path*/, uint32_t /*mode*/) override { return ReadOnly(); }
  Status Rename(const Path& /*from*/, const Path& /*to*/) override { return ReadOnly(); }
  Status Link(const Path& /*from*/, const Path& /*to*/) override { return ReadOnly(); }
  Status Remove(const Path& /*path*/) override { return ReadOnly(); }
  Status MakeDirectory(const Path& /*path*/) override { return ReadOnly(); }
  Status SyncDirectory(const Path& /*directory*/) override { return ReadOnly(); }
  StatusOr<DiskSpace> Space(const Path& /*directory*/) override { return ReadOnly(); }

 private:
  class HeldFile;

  static Status ReadOnly() { return Error(StatusCode::kInternal, "the folder can only be read"); }

  std::map<std::string, std::string> files_;
};

// A few bytes may rightly describe terabytes. Past this size, they are not asked for.
inline constexpr uint64_t kMostBytesRead = 256 * kKiB;

// The bytes of each file that a pull writes.
StatusOr<std::vector<std::string>> PullBytes(const Source& source, const OutputOptions& options);

// Reads both ends of each blob and view.
Status ReadEnds(const Source& source);

// Pulls in the other byte order, and in one of several new forms. Either may be refused.
Status PullInOtherForms(const Source& source, size_t choice);

Status FuzzFiles(std::string_view input);

std::vector<std::string> SafetensorsSeeds();
std::vector<std::string> TorchSeeds();
std::vector<std::string> PickleSeeds();
std::vector<std::string> GgufSeeds();
std::vector<std::string> NumpySeeds();
std::vector<std::string> OnnxSeeds();
std::vector<std::string> Caffe2Seeds();

}  // namespace tensorkeep::fuzz
