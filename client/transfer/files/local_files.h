// The files of a push as Inputs.
#pragma once

#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <utility>

#include "client/formats/io/input.h"

namespace tensorkeep {

// Errors of the local file system as a push or a pull reports them: NOT_FOUND and DATA_LOSS are
// kept for what the server says of checkpoints.
Status AsLocalError(const Status& status);

// Keeps only a few files open, so that a folder may have more than there are descriptors.
class LocalFiles : public std::enable_shared_from_this<LocalFiles> {
 public:
  explicit LocalFiles(Os& os) : os_(os) {}

  // Reading fails once the file differs from `info`.
  formats::InputPtr InputOf(Path path, const FileInfo& info);

 private:
  class LocalInput;

  StatusOr<std::shared_ptr<File>> Open(const Path& path);

  Os& os_;
  std::mutex mutex_;
  std::deque<std::pair<Path, std::shared_ptr<File>>> open_;  // The oldest first.
};

// Copies the rest of the stream into a temporary file: a save begins with the whole manifest, and
// a zip archive has its directory at the end.
StatusOr<formats::InputPtr> Spool(Os& os, std::FILE* stream, const std::stop_token& stop);

}  // namespace tensorkeep
