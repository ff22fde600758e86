#include "core/config/address.h"

#include <arpa/inet.h>

#include <absl/strings/str_split.h>

#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep {

Status CheckAddress(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon != std::string_view::npos &&
      ParseUnsigned(address.substr(colon + 1)).value_or(~0U) <= 65535)
    return OkStatus();
  return Invalid("{} is not an address; write HOST:PORT, such as 127.0.0.1:7470", Quoted(address));
}

std::vector<std::string> SplitAddresses(const std::string& list) {
  return absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty());
}

bool IsLoopback(std::string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr ip{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &ip) == 1 && ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET);
}

}  // namespace tensorkeep
