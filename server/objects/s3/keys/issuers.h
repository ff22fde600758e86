// The three issuers of temporary keys, and their protocols. Each fetch ends within the options'
// timeout, and reads any token's file anew, since Kubernetes rotates such files.
#pragma once

#include <string>

#include "server/objects/s3/keys/renewing_keys.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

// A profile's `credential_process`: a command that prints keys as JSON.
FetchKeys FromProcess(std::string command, const S3Options& options);

struct WebIdentity {
  Path token_file;
  std::string role_arn;
  std::string session_name;
};

// AssumeRoleWithWebIdentity, at the STS endpoint that the variables name, or else at Amazon's for
// the options' region.
FetchKeys FromWebIdentity(WebIdentity identity, const S3Options& options);

// The URL that the AWS_CONTAINER_CREDENTIALS_ variables name. Empty if they name none.
std::string ContainerUrl();

// Refuses plain HTTP to any host but loopback and the agents of ECS and EKS. Contacts nobody.
Status CheckContainerUrl(const std::string& url);

// The agent of a container's platform, at a URL that has passed that check.
FetchKeys FromContainer(std::string url, const S3Options& options);

}  // namespace tensorkeep::server
