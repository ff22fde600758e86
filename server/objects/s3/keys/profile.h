// A profile in the two files of Amazon's tools, ~/.aws/credentials and ~/.aws/config.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/os/os.h"
#include "server/objects/s3/keys/keys.h"

namespace tensorkeep::server {

// The settings, by their names in lower case. None is empty.
using ProfileSettings = std::map<std::string, std::string>;

// Where one file has the profile that AWS_PROFILE names.
struct ProfileFile {
  static ProfileFile Credentials();
  static ProfileFile Config();

  // Empty if the file is missing, or lacks the profile.
  StatusOr<std::optional<ProfileSettings>> Read(Os& os) const;

  // The keys that are written out in the profile.
  StatusOr<S3Keys> ReadKeys(Os& os) const;

  Path path;
  std::string profile;
  // In the config file, the section of a profile is named "profile NAME".
  bool is_config = false;
};

}  // namespace tensorkeep::server
