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

  // The bucket and the prefix need no URL escaping. The prefix is empty, or ends in a slash.
  std::string bucket;
  std::string prefix;

  // SCHEME://HOST[:PORT]. Empty means Amazon's endpoint for the region.
  std::string endpoint;
  std::string region = "us-east-1";
  // If unset, requests use virtual-host style at Amazon, and path style elsewhere.
  std::optional<Addressing> addressing;
  // A PEM file of certificate authorities. Empty means those that the system trusts.
  std::string authorities;
  // MD5 is the default because every store checks it. Some accept a CRC and ignore it.
  Checksum checksum = Checksum::kMd5;
  // How long a request may make no progress, and for how long a failed one is retried.
  std::chrono::seconds timeout{20};
  // The size of the local cache of chunks. Zero turns it off.
  uint64_t cache_bytes = uint64_t{4} << 30;
};

}  // namespace tensorkeep::server
