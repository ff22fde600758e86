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
  // Returns a caller that has every right in every project.
  static Caller Administrator(std::string name);

  bool May(v1::Right right, std::string_view project) const;
  // `scope` is PROJECT, or begins with "PROJECT/".
  bool MayRead(std::string_view scope) const {
    return May(v1::RIGHT_READ, scope.substr(0, scope.find('/')));
  }
  // Returns PERMISSION_DENIED, naming the missing right, unless the caller has it.
  Status Require(v1::Right right, std::string_view project) const;

  // Identifies the caller in logs and errors.
  std::string name;
  google::protobuf::RepeatedPtrField<v1::Grant> grants;
  // False only on a server that asks for none.
  bool has_token = true;
};

// `authorization` is the header's value. If `admin_token_sha256` is empty, no token is needed and
// every admitted caller is an administrator. Errors never contain any part of the header. A token
// that another server has revoked is accepted for up to a second more.
StatusOr<Caller> Authenticate(Store& store, AccessCache& cache, std::string_view admin_token_sha256,
                              std::string_view authorization);

}  // namespace tensorkeep::server
