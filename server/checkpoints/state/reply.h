// Answering with a stream of messages.
#pragma once

#include <cstdint>

#include <absl/functional/function_ref.h>

#include "core/base/bytes.h"
#include "core/base/status.h"

namespace tensorkeep::server {

// Sends one response. Fails once the caller has disconnected.
template <typename Response>
using Reply = absl::FunctionRef<Status(const Response&)>;

// Spreads lists of any length over as many messages as they need.
template <typename Response>
class Pager {
 public:
  explicit Pager(Reply<Response> reply) : reply_(reply) {}

  Response& page() { return page_; }

  // Call after adding `item` to one of the page's lists.
  template <typename Item>
  Status Added(const Item& item) {
    if constexpr (requires { item.ByteSizeLong(); }) {
      bytes_ += item.ByteSizeLong() + kItemFramingBytes;
    } else {
      bytes_ += item.size() + kItemFramingBytes;
    }
    return bytes_ < kMiB ? OkStatus() : Send();
  }

  // Sends the page, even an empty one, and starts another.
  Status Send() {
    TK_RETURN_IF_ERROR(reply_(page_));
    page_.Clear();
    bytes_ = 0;
    return OkStatus();
  }

 private:
  static constexpr uint64_t kItemFramingBytes = 5;

  Reply<Response> reply_;
  Response page_;
  uint64_t bytes_ = 0;
};

}  // namespace tensorkeep::server
