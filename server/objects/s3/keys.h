// The keys with which requests are signed.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "core/os/os.h"

namespace tensorkeep::server {

struct S3Keys {
  std::string id;
  std::string secret;
  std::string session_token;  // Empty unless they are temporary.
};

// The variables of Amazon's tools, or else their credentials file. Nothing else is asked, and no
// error repeats a key. Safe to use from several threads.
class KeySource {
 public:
  // `os` must outlive it.
  explicit KeySource(Os& os);

  // Reads the file again if it has changed. While it is missing or half written, the last keys
  // stay.
  StatusOr<S3Keys> Get();

 private:
  Os& os_;
  const S3Keys from_environment_;
  const Path file_;
  const std::string profile_;

  std::mutex mutex_;
  std::optional<S3Keys> from_file_;
  std::optional<FileInfo> as_read_;
};

}  // namespace tensorkeep::server
