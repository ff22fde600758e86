#include "core/os/descriptor.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace tensorkeep {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

StatusOr<Descriptor> Descriptor::OpenToShare(const Path& path) {
  constexpr mode_t kOthersWrite = S_IWGRP | S_IWOTH;
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat info = {};
  if (file.number_ < 0 || fstat(file.number_, &info) != 0 ||
      ((info.st_mode & kOthersWrite) != 0 &&
       fchmod(file.number_, info.st_mode & ~kOthersWrite) != 0)) {
    return absl::ErrnoToStatus(errno, "open " + path.string());
  }
  return file;
}

Status Descriptor::ReadAt(uint64_t offset, MutableBytes into) const {
  while (!into.empty()) {
    const ssize_t count = pread(number_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return absl::ErrnoToStatus(errno, "read");
    if (count == 0) return Error(StatusCode::kOutOfRange, "the file ends at byte {}", offset);
    offset += count;
    into = into.subspan(count);
  }
  return OkStatus();
}

}  // namespace tensorkeep
