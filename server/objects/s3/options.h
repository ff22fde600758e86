// Where an S3 store is, and how to talk to it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace tensorkeep::server {

struct S3Options {
  enum class Addressing : uint8_t { kPath, kVirtualHost };
  enum class Checksum : uint8_t { kMd5, kCrc32 };

  // Both are plain enough to stand in a URL as they are. The prefix is empty, or ends in a slash.
  std::string bucket;
  std::string prefix;

  // SCHEME://HOST[:PORT]. Empty means Amazon's for the region.
  std::string endpoint;
  std::string region = "us-east-1";
  // Empty means a virtual host at Amazon, and a path elsewhere.
  std::optional<Addressing> addressing;
  // A PEM file. Empty means the system's authorities.
  std::string authorities;
  // Every store checks MD5. Some take a CRC and ignore it.
  Checksum checksum = Checksum::kMd5;
  // How long a request may make no progress, and how long a failed one is tried again.
  std::chrono::seconds timeout{20};
};

}  // namespace tensorkeep::server
