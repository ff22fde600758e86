// Computes the checksum that lets S3 reject a body that was corrupted in transit.
#pragma once

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <string>

#include <absl/strings/escaping.h>
#include <libdeflate.h>

#include "core/base/bytes.h"
#include "server/objects/s3/options.h"

namespace tensorkeep::server {

class BodyChecksum {
 public:
  explicit BodyChecksum(S3Options::Checksum kind) {
    if (kind != S3Options::Checksum::kMd5) return;
    md5_.reset(EVP_MD_CTX_new());
    EVP_DigestInit(md5_.get(), EVP_md5());
  }

  void Add(Bytes bytes) {
    if (md5_) {
      EVP_DigestUpdate(md5_.get(), bytes.data(), bytes.size());
    } else {
      crc_ = libdeflate_crc32(crc_, bytes.data(), bytes.size());
    }
  }

  // Returns the HTTP header line that carries the checksum. Call it only once.
  std::string Finish() {
    std::string sum;
    if (md5_) {
      sum.resize(16);
      EVP_DigestFinal(md5_.get(), reinterpret_cast<unsigned char*>(sum.data()), nullptr);
      return "content-md5: " + absl::Base64Escape(sum);
    }
    AppendLittle(crc_, sum);
    std::ranges::reverse(sum);
    return "x-amz-checksum-crc32: " + absl::Base64Escape(sum);
  }

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> md5_{nullptr, EVP_MD_CTX_free};
  uint32_t crc_ = 0;
};

}  // namespace tensorkeep::server
