// Who is calling, and what they may do.
#pragma once

#include <string>
#include <string_view>

#include "server/access/access_cache.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/access.pb.h"

namespace tensorkeep::server {

inline constexpr std::string_view kEveryProject = "*";

struct Caller {
  // With every right.
  static Caller Administrator(std::string name);

  bool May(v1::Right right, std::string_view project) const;
  // `scope` is PROJECT, or begins with "PROJECT/".
  bool MayRead(std::string_view scope) const {
    return May(v1::RIGHT_READ, scope.substr(0, scope.find('/')));
  }
  // PERMISSION_DENIED, which says what is needed.
  Status Require(v1::Right right, std::string_view project) const;

  // For the log.
  std::string name;
  google::protobuf::RepeatedPtrField<v1::Grant> grants;
};

// `authorization` is the header's value. Without an administrator's token, the server asks for
// none, and whoever it admits is its administrator. No error repeats any of the header. A token
// that another server has revoked is taken for up to a second more.
StatusOr<Caller> Authenticate(Store& store, AccessCache& cache, std::string_view admin_token_sha256,
                              std::string_view authorization);

}  // namespace tensorkeep::server
