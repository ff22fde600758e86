// The checks of a caller's rights, by what a request refers to. server/rpc/methods.cc assigns one
// to each call.
#pragma once

#include <string>

#include "server/access/caller.h"
#include "tensorkeep/v1/manage.pb.h"
#include "tensorkeep/v1/read.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// The checks return PERMISSION_DENIED, which names the missing right. But an id from a project that
// the caller may not read gets the same error as an id that never existed.
class Rights {
 public:
  // The arguments must outlive this object.
  Rights(Store& store, AccessCache& cache, const Caller& caller)
      : store_(store), cache_(cache), caller_(caller) {}

  // `name` is [PROJECT/]RUN[@VERSION].
  Status OnName(v1::Right right, const std::string& name) const;
  // Requires the right to read the project, unless it is empty: the answer is then filtered.
  Status OnProjectOrAll(const std::string& project) const;
  Status OnWholeStore() const;
  // Requires the right to write.
  Status OnUpload(const std::string& id) const;
  // Requires the right to read.
  Status OnCheckpoint(const std::string& id) const;

  Status ToEstimate(const v1::EstimateRequest& request) const;
  Status ToRenew(const v1::RenewRequest& request) const;
  // Closing an unknown lease is not an error, so this clears the id of a lease that the caller may
  // not see.
  Status ToClose(v1::CloseRequest& request) const;
  Status ToList(const v1::ListRequest& request) const;
  Status ToRetain(const v1::RetainRequest& request) const;
  Status ToConfigure(const v1::ConfigureProjectRequest& request) const;

 private:
  Status OnId(v1::Right right, const std::string& id, Status (*unknown)(const std::string&)) const;
  StatusOr<bool> IsLeaseThatMayBeRead(const std::string& lease) const;

  Store& store_;
  AccessCache& cache_;
  const Caller& caller_;
};

}  // namespace tensorkeep::server
