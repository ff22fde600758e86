// An open file descriptor, for the few places that pass one between processes.
#pragma once

#include <cstdint>
#include <utility>

#include "core/base/bytes.h"
#include "core/os/os.h"

namespace tensorkeep {

// Closes the descriptor when it is destroyed.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor();

  // Opens a file read-only, to pass it to another user. It also takes away other users' permission
  // to write the file, since they could reopen the descriptor through /proc.
  static StatusOr<Descriptor> OpenToShare(const Path& path);

  int number() const { return number_; }

  // Fails unless it fills `into`. Safe to call from several threads.
  Status ReadAt(uint64_t offset, MutableBytes into) const;

 private:
  int number_;
};

}  // namespace tensorkeep
