#include "core/wire/stream.h"

#include <algorithm>

#include <google/protobuf/descriptor.h>

namespace tensorkeep::wire {

uint64_t Payload::size() const {
  uint64_t total = 0;
  for (const Bytes piece : pieces) total += piece.size();
  return total;
}

void Payload::AddOwner(std::shared_ptr<const void> other) {
  using Owner = std::shared_ptr<const void>;
  owner = std::make_shared<std::pair<Owner, Owner>>(std::move(owner), std::move(other));
}

Bytes PayloadReader::Next(uint64_t size) {
  while (offset_ == rest_.front().size()) {
    rest_ = rest_.subspan(1);
    offset_ = 0;
  }
  const Bytes run = rest_.front().subspan(offset_, std::min(size, rest_.front().size() - offset_));
  offset_ += run.size();
  left_ -= run.size();
  return run;
}

void PayloadReader::CopyTo(MutableBytes into) {
  // On AMD's processors, glibc uses the fastest instruction only for copies that fit the L2 cache.
  constexpr uint64_t kMostBytesAtOnce = 256 * kKiB;
  while (!into.empty()) {
    const Bytes run = Next(std::min(kMostBytesAtOnce, into.size()));
    CopyBytes(run, into);
    into = into.subspan(run.size());
  }
}

std::string MethodName(const google::protobuf::Descriptor& request) {
  const std::string_view name(request.name().data(), request.name().size());
  return std::string(name.substr(0, name.rfind("Request")));
}

std::string MethodPath(const google::protobuf::Descriptor& request) {
  return fmt::format("/{}/{}", kServiceName, MethodName(request));
}

}  // namespace tensorkeep::wire
