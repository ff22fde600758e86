// A profile in the two files of Amazon's tools, ~/.aws/credentials and ~/.aws/config.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/os/os.h"
#include "server/objects/s3/keys/keys.h"

namespace tensorkeep::server {

// Maps each setting's name, in lower case, to its value. No value is empty.
using ProfileSettings = std::map<std::string, std::string>;

// One of the two files, and the profile in it that AWS_PROFILE names.
struct ProfileFile {
  static ProfileFile Credentials();
  static ProfileFile Config();

  // Returns the profile's settings, or nothing if the file is missing or lacks the profile.
  StatusOr<std::optional<ProfileSettings>> Read(Os& os) const;

  // Returns the static keys in the profile.
  StatusOr<S3Keys> ReadKeys(Os& os) const;

  Path path;
  std::string profile;
  // In the config file, the section of a profile is named "profile NAME".
  bool is_config = false;
};

}  // namespace tensorkeep::server
