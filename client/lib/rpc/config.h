// The configuration that the CLI, Python and C++ programs share. docs/configuration.md describes
// it.
#pragma once

#include <string>

#include "client/lib/options.h"
#include "core/base/status.h"

namespace tensorkeep {

// Fills in the server and the credentials, where they are unset, from the environment and the
// configuration file.
StatusOr<ClientOptions> Configured(ClientOptions options);

// Returns the credentials that the configuration file has for `server`, ignoring the environment.
// Use it for a second server, which must not be sent the token that the environment holds for the
// first.
StatusOr<Credentials> CredentialsInFile(const std::string& config_file, const std::string& server);

}  // namespace tensorkeep
