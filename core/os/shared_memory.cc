#include "core/os/shared_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <absl/cleanup/cleanup.h>

namespace tensorkeep {

namespace {

std::string NameOf(const Hash& secret) { return "tensorkeep-" + secret.Hex(); }

// Opens the descriptor for reading, if it is the memory with this secret. Otherwise returns -1.
int OpenIfNamed(const SharedMemory::Address& address) {
  // O_PATH has no effect on whatever the descriptor turns out to be, and keeps the other process
  // from swapping it after the check.
  const std::string theirs = fmt::format("/proc/{}/fd/{}", address.process, address.descriptor);
  const int handle = open(theirs.c_str(), O_PATH | O_CLOEXEC);
  if (handle < 0) return -1;
  const absl::Cleanup closer = [handle] { close(handle); };
  const std::string ours = fmt::format("/proc/self/fd/{}", handle);
  std::error_code error;
  const bool is_named = std::filesystem::read_symlink(ours, error) ==
                        fmt::format("/memfd:{} (deleted)", NameOf(address.secret));
  if (!is_named || !std::filesystem::is_regular_file(ours, error)) return -1;
  return open(ours.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

// Whether reading a mapping of the file can never raise SIGBUS, as it could once the file has
// shrunk, or in a hole among huge pages.
bool IsSafeToMap(int descriptor) {
  const int seals = fcntl(descriptor, F_GET_SEALS);
  struct statfs about{};
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstatfs(descriptor, &about) == 0 &&
         about.f_type == TMPFS_MAGIC;
}

}  // namespace

StatusOr<std::unique_ptr<SharedMemory>> SharedMemory::Create(uint64_t size) {
  std::unique_ptr<SharedMemory> memory(new SharedMemory());
  const Hash secret = RandomHash();
  const int descriptor = memfd_create(NameOf(secret).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  memory->descriptor_ = descriptor;
  memory->address_ = {static_cast<uint32_t>(getpid()), static_cast<uint32_t>(descriptor), secret};
  if (descriptor >= 0 && fallocate(descriptor, 0, 0, static_cast<off_t>(size)) == 0 &&
      fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
      memory->Map(size, PROT_READ | PROT_WRITE))
    return memory;
  return Error(StatusCode::kResourceExhausted, "cannot create shared memory: {}",
               std::generic_category().message(errno));
}

std::unique_ptr<const SharedMemory> SharedMemory::Open(const Address& address) {
  std::unique_ptr<SharedMemory> memory(new SharedMemory());
  const int descriptor = memory->descriptor_ = OpenIfNamed(address);
  struct stat status{};
  const bool is_mapped =
      descriptor >= 0 && IsSafeToMap(descriptor) && fstat(descriptor, &status) == 0 &&
      static_cast<uint64_t>(status.st_size) <= kMostBytes && memory->Map(status.st_size, PROT_READ);
  return is_mapped ? std::move(memory) : nullptr;
}

SharedMemory::~SharedMemory() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  if (descriptor_ >= 0) close(descriptor_);
}

bool SharedMemory::Map(uint64_t size, int protection) {
  void* const start = mmap(nullptr, size, protection, MAP_SHARED | MAP_POPULATE, descriptor_, 0);
  if (start == MAP_FAILED) return false;
  madvise(start, size, MADV_DONTFORK);
  bytes_ = {static_cast<std::byte*>(start), size};
  return true;
}

}  // namespace tensorkeep
