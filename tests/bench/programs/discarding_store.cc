#include "tests/bench/programs/discarding_store.h"

#include "core/base/buffer_pool.h"
#include "core/format/objects.h"
#include "core/os/appender.h"

namespace tensorkeep::bench {
namespace {

class DiscardingWriter final : public server::ObjectWriter {
 public:
  StatusOr<MutableBytes> Reserve(uint64_t size) override { return buffer_.bytes().first(size); }
  void Advance(uint64_t /*size*/) override {}
  Status Append(Bytes /*bytes*/) override { return OkStatus(); }
  Status Finish() override { return OkStatus(); }

 private:
  PooledBuffer buffer_{Appender::kMaxReserveBytes};
};

class DiscardingStore final : public server::ObjectStore {
 public:
  explicit DiscardingStore(std::unique_ptr<server::ObjectStore> rest) : rest_(std::move(rest)) {}

  StatusOr<std::unique_ptr<server::ObjectWriter>> Create(const std::string& name,
                                                         uint64_t max_size) override {
    if (name.ends_with(kSegmentKind)) return std::make_unique<DiscardingWriter>();
    return rest_->Create(name, max_size);
  }
  StatusOr<std::unique_ptr<server::ObjectReader>> Open(const std::string& name) override {
    return rest_->Open(name);
  }
  void Evict(const std::string& name) override { rest_->Evict(name); }
  Status Delete(std::span<const std::string> names) override { return rest_->Delete(names); }
  StatusOr<std::vector<std::string>> List() override { return rest_->List(); }
  StatusOr<std::optional<uint64_t>> FreeBytes() override { return std::nullopt; }
  bool is_remote() const override { return rest_->is_remote(); }

 private:
  const std::unique_ptr<server::ObjectStore> rest_;
};

}  // namespace

std::unique_ptr<server::ObjectStore> DiscardSegments(std::unique_ptr<server::ObjectStore> rest) {
  return std::make_unique<DiscardingStore>(std::move(rest));
}

}  // namespace tensorkeep::bench
