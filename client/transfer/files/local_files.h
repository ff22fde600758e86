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

// Converts an error of the local file system for a push or a pull to report. NOT_FOUND, DATA_LOSS
// and OUT_OF_RANGE become INVALID_ARGUMENT, so that they cannot be mistaken for errors about a
// checkpoint.
Status AsLocalError(const Status& status);

// Opens files on demand and keeps only a few open, so that a folder may have more files than the
// process has file descriptors.
class LocalFiles : public std::enable_shared_from_this<LocalFiles> {
 public:
  explicit LocalFiles(Os& os) : os_(os) {}

  // Returns an input for the file. Its reads fail once the file's size or modification time differs
  // from `info`.
  formats::InputPtr InputOf(Path path, const FileInfo& info);

 private:
  class LocalInput;

  StatusOr<std::shared_ptr<File>> Open(const Path& path);

  Os& os_;
  std::mutex mutex_;
  std::deque<std::pair<Path, std::shared_ptr<File>>> open_;  // The oldest first.
};

// Copies the rest of the stream into a temporary file. A stream cannot be pushed directly, because
// a save begins with the whole manifest and a zip archive has its directory at the end.
StatusOr<formats::InputPtr> Spool(Os& os, std::FILE* stream, const std::stop_token& stop);

}  // namespace tensorkeep
