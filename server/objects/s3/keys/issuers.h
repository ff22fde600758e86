// The three issuers of temporary keys, and their protocols. Each fetch ends within the options'
// timeout, and rereads any token file, since Kubernetes rotates such files.
#pragma once

#include <string>

#include "server/objects/s3/keys/renewing_keys.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

// Fetches keys by running a profile's `credential_process`, a command that prints them as JSON.
FetchKeys FromProcess(std::string command, const S3Options& options);

struct WebIdentity {
  Path token_file;
  std::string role_arn;
  std::string session_name;
};

// Fetches keys with AssumeRoleWithWebIdentity, from the STS endpoint that the environment names or
// else from Amazon's endpoint for the options' region.
FetchKeys FromWebIdentity(WebIdentity identity, const S3Options& options);

// The URL that the AWS_CONTAINER_CREDENTIALS_ variables name. Empty if they name none.
std::string ContainerUrl();

// Refuses plain HTTP to any host but loopback and the agents of ECS and EKS. Sends no request.
Status CheckContainerUrl(const std::string& url);

// Fetches keys from the container platform's agent. `url` must have passed CheckContainerUrl.
FetchKeys FromContainer(std::string url, const S3Options& options);

}  // namespace tensorkeep::server
