// Memory that one process fills and another on the same host reads.
#pragma once

#include <memory>

#include "core/base/hash.h"
#include "core/os/os.h"

namespace tensorkeep {

// The destructor unmaps the memory. A forked child does not inherit the mapping.
class SharedMemory {
 public:
  // What the reading process needs in order to open the memory.
  struct Address {
    uint32_t process;
    uint32_t descriptor;
    // Part of the memory's name, which only those who could read the memory anyway can see.
    Hash secret;
  };

  static constexpr uint64_t kMostBytes = 16 * kMiB;

  // Creates writable memory, whose size can never change.
  static StatusOr<std::unique_ptr<SharedMemory>> Create(uint64_t size);

  // Maps another process's memory for reading. Returns null unless that process made it with Create
  // and this one may inspect that process, as its own user and root may. Safe with any address. The
  // other process can change the bytes at any time, so copy them before checking them.
  static std::unique_ptr<const SharedMemory> Open(const Address& address);

  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  // Only for memory from Create.
  const Address& address() const { return address_; }
  MutableBytes writable_bytes() { return bytes_; }

  Bytes bytes() const { return bytes_; }

 private:
  SharedMemory() = default;

  bool Map(uint64_t size, int protection);

  int descriptor_ = -1;
  Address address_{};
  MutableBytes bytes_;
};

}  // namespace tensorkeep
