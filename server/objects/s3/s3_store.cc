#include "server/objects/s3/s3_store.h"

#include <algorithm>

#include "core/base/buffer_pool.h"
#include "server/objects/chunk_cache.h"
#include "server/objects/s3/bucket.h"
#include "server/objects/s3/checksum.h"
#include "server/objects/s3/deletion_policy.h"
#include "server/objects/s3/spools.h"

namespace tensorkeep::server {
namespace {

class S3Writer final : public ObjectWriter {
 public:
  S3Writer(Bucket& bucket, std::string name, uint64_t max_size, Spools& spools,
           std::unique_ptr<File> spool, S3Options::Checksum checksum)
      : bucket_(bucket),
        name_(std::move(name)),
        max_size_(max_size),
        spools_(spools),
        spool_(std::move(spool)),
        checksum_(checksum) {}

  StatusOr<MutableBytes> Reserve(uint64_t size) override {
    if (filled_ + size > buffer_.bytes().size()) TK_RETURN_IF_ERROR(Flush());
    return buffer_.bytes().subspan(filled_, size);
  }

  void Advance(uint64_t size) override { filled_ += size; }

  Status Append(Bytes bytes) override {
    TK_RETURN_IF_ERROR(Flush());
    return Spool(bytes);
  }

  Status Finish() override {
    TK_RETURN_IF_ERROR(Flush());
    TK_RETURN_IF_ERROR(bucket_.Put(name_, *spool_, size_, checksum_.Finish()));
    spools_.GiveBack(std::move(spool_), size_);
    return OkStatus();
  }

 private:
  Status Flush() { return Spool(buffer_.bytes().first(std::exchange(filled_, 0))); }

  // The checksum is taken before the bytes are spooled, so it also detects corruption on the
  // spool's disk.
  Status Spool(Bytes bytes) {
    checksum_.Add(bytes);
    return spools_.NoteWrite(spool_->WriteAt(std::exchange(size_, size_ + bytes.size()), bytes),
                             max_size_);
  }

  Bucket& bucket_;
  const std::string name_;
  const uint64_t max_size_;
  Spools& spools_;
  std::unique_ptr<File> spool_;
  BodyChecksum checksum_;
  const PooledBuffer buffer_{2 * kMiB};
  uint64_t filled_ = 0;
  uint64_t size_ = 0;
};

class S3Reader final : public ObjectReader {
 public:
  S3Reader(Bucket& bucket, std::string name) : bucket_(bucket), name_(std::move(name)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    return bucket_.Get(name_, offset, into);
  }
  StatusOr<uint64_t> Size() override { return bucket_.Size(name_); }

 private:
  Bucket& bucket_;
  const std::string name_;
};

class S3Store final : public ObjectStore {
 public:
  S3Store(Os& os, const S3Options& options, SharedKeys keys, const Path& spool)
      : spools_(os, spool),
        checksum_(options.checksum),
        bucket_(options, std::move(keys)),
        deletion_policy_(os, bucket_) {
    // The spool needs this much when all slots are in use.
    constexpr uint64_t kSpoolBytes = 20 * 65 * kMiB;
    if (options.cache_bytes > 0) cache_.emplace(os, *this, spool, options.cache_bytes, kSpoolBytes);
  }

  StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                 uint64_t max_size) override {
    TK_ASSIGN_OR_RETURN(std::unique_ptr<File> spool, spools_.Take(max_size));
    return std::make_unique<S3Writer>(bucket_, name, max_size, spools_, std::move(spool),
                                      checksum_);
  }

  StatusOr<std::unique_ptr<ObjectReader>> Open(const std::string& name) override {
    return std::make_unique<S3Reader>(bucket_, name);
  }

  void Evict(const std::string& /*name*/) override {}

  Status Delete(std::span<const std::string> names) override {
    constexpr size_t kMostAtOnce = 1000;
    for (size_t done = 0; done < names.size(); done += kMostAtOnce)
      TK_RETURN_IF_ERROR(
          bucket_.Delete(names.subspan(done, std::min(kMostAtOnce, names.size() - done))));
    return OkStatus();
  }

  StatusOr<std::vector<std::string>> List() override { return bucket_.List(); }
  StatusOr<std::optional<uint64_t>> FreeBytes() override { return std::optional<uint64_t>(); }
  bool is_remote() const override { return true; }
  ChunkCache* chunk_cache() override { return cache_ ? &*cache_ : nullptr; }
  std::string KeepsDeletedBytes() override { return deletion_policy_.Describe(); }
  Status CheckRoomToWrite() override { return spools_.CheckRoom(); }

 private:
  Spools spools_;
  const S3Options::Checksum checksum_;
  Bucket bucket_;
  DeletionPolicy deletion_policy_;
  std::optional<ChunkCache> cache_;
};

}  // namespace

std::unique_ptr<ObjectStore> OpenS3Store(Os& os, const S3Options& options, SharedKeys keys,
                                         const Path& spool) {
  return std::make_unique<S3Store>(os, options, std::move(keys), spool);
}

}  // namespace tensorkeep::server
