#include "server/objects/s3/s3_store.h"

#include <algorithm>
#include <mutex>

#include "core/buffer_pool.h"
#include "server/objects/s3/bucket.h"
#include "server/objects/s3/checksum.h"

namespace tensorkeep::server {
namespace {

// This server's disk is not the store, and another's may have room.
Status AsSpoolError(const Status& status) {
  return status.ok() ? status : Error(StatusCode::kUnavailable, "the spool: {}", MessageOf(status));
}

// Files without names, as many as were ever in use at once. Writing over one that is still in the
// page cache takes half the time of filling a new one.
class Spools {
 public:
  Spools(Os& os, Path folder) : os_(os), folder_(std::move(folder)) {}

  StatusOr<std::unique_ptr<File>> Take() {
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      std::unique_ptr<File> file = std::move(idle_.back());
      idle_.pop_back();
      return file;
    }
    return os_.Open(folder_, OpenMode::kTemporary);
  }

  void GiveBack(std::unique_ptr<File> file) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(file));
  }

 private:
  Os& os_;
  const Path folder_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<File>> idle_;
};

class S3Writer final : public ObjectWriter {
 public:
  S3Writer(Bucket& bucket, std::string name, Spools& spools, std::unique_ptr<File> spool,
           S3Options::Checksum checksum)
      : bucket_(bucket),
        name_(std::move(name)),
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
    // A manifest can be far larger than the room that is set aside for each spool.
    if (size_ <= kLargestKeptBytes) spools_.GiveBack(std::move(spool_));
    return OkStatus();
  }

 private:
  // The largest segment, with its index.
  static constexpr uint64_t kLargestKeptBytes = 65 * kMiB;

  Status Flush() { return Spool(buffer_.bytes().first(std::exchange(filled_, 0))); }

  // The checksum is of the bytes before they are spooled, so it covers this disk too.
  Status Spool(Bytes bytes) {
    checksum_.Add(bytes);
    return AsSpoolError(spool_->WriteAt(std::exchange(size_, size_ + bytes.size()), bytes));
  }

  Bucket& bucket_;
  const std::string name_;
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
  S3Store(Os& os, const S3Options& options, Path spool)
      : spools_(os, std::move(spool)), checksum_(options.checksum), bucket_(os, options) {}

  StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                 uint64_t /*max_size*/) override {
    StatusOr<std::unique_ptr<File>> spool = spools_.Take();
    TK_RETURN_IF_ERROR(AsSpoolError(spool.status()));
    return std::make_unique<S3Writer>(bucket_, name, spools_, *std::move(spool), checksum_);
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

 private:
  Spools spools_;
  const S3Options::Checksum checksum_;
  Bucket bucket_;
};

}  // namespace

std::unique_ptr<ObjectStore> OpenS3Store(Os& os, const S3Options& options, const Path& spool) {
  return std::make_unique<S3Store>(os, options, spool);
}

}  // namespace tensorkeep::server
