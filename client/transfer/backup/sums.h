// A backup's list of checksums of the objects that were intact when it copied them. A later backup
// uses the list to verify its base. docs/stored-format.md gives the format.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/base/hash.h"
#include "core/os/os.h"

namespace tensorkeep {

// The checksum of a file that is given in parts of 1 MiB.
class FileSum {
 public:
  void Add(Bytes part) { parts_ += HashOf(part).Encode(); }
  Hash Finish() const { return HashOf(AsBytes(parts_)); }

 private:
  std::string parts_;
};

class SumsWriter {
 public:
  static StatusOr<SumsWriter> Create(Os& os, const Path& backup);

  // `path` is relative to the backup.
  Status Add(const std::string& path, const Hash& sum);
  Status Sync() { return file_->Sync(); }

 private:
  explicit SumsWriter(std::unique_ptr<File> file) : file_(std::move(file)) {}

  std::unique_ptr<File> file_;
  uint64_t size_ = 0;
};

// Reads every file that the backup lists, and returns those that still match, by path. A backup
// without a list has none.
StatusOr<std::map<std::string, Hash>> FindSoundFiles(Os& os, const Path& backup);

}  // namespace tensorkeep
