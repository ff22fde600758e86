// Describing what is in memory as a checkpoint.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/lib/memory_source.h"
#include "client/lib/registry.h"
#include "core/manifest/state.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {

// The Add methods return the new blob's index, and leave all checking to Describe and Build. What
// they are given as a span or a reference is not copied, and must outlive the builder and the
// source.
class CheckpointBuilder {
 public:
  // `order` is that of the values in memory.
  explicit CheckpointBuilder(v1::ByteOrder order = kNativeOrder) {
    manifest_.set_writer_byte_order(order);
  }

  // `values` is row-major. Without it, the tensor's shards must be added.
  uint32_t AddTensor(std::string name, v1::Dtype dtype, const Dims& shape,
                     std::optional<Bytes> values = std::nullopt);

  // Every writer adds every shard, and gives values for its own.
  void AddShard(uint32_t blob, const Box& box, uint32_t writer,
                std::optional<Bytes> values = std::nullopt);

  // For a writer that joins an upload, and so needs only the blobs and its own values: those of a
  // shard, or without a box of the whole blob.
  void AddValues(uint32_t blob, std::optional<Box> box, Bytes values) {
    values_.push_back({blob, std::move(box), values});
  }

  // Copies the strings, which are in row-major order.
  uint32_t AddStrings(std::string name, const Dims& shape, std::span<const std::string> strings);

  uint32_t AddOpaque(std::string name, std::string type_name, Bytes bytes);

  template <typename T>
  uint32_t AddObject(std::string name, const T& object, const SerializerRegistry& registry) {
    const uint32_t index = AddTensor(std::move(name), v1::DTYPE_OPAQUE, {});
    const StatusOr<const Serializer<T>*> serializer = registry.Find<T>();
    first_error_.Update(serializer.status());
    if (!serializer.ok()) return index;
    blob(index).set_type_name((*serializer)->type_name);
    blob(index).set_size((*serializer)->max_size(object));
    objects_.emplace_back(index,
                          [&object, found = *serializer] { return found->serialize(object); });
    return index;
  }

  // These return the view's index. An alias is a second name for a whole blob, as for tied weights.
  uint32_t AddView(v1::View view);
  uint32_t AddAlias(std::string name, uint32_t blob);

  void SetState(const State& state) { state.StoreIn(manifest_); }

  // For its other fields, such as `device`. Requires an index that was returned.
  v1::Blob& blob(uint32_t index) { return *manifest_.mutable_blobs(static_cast<int>(index)); }

  // For Client::Estimate: objects are not serialized, and stand at their `max_size`. Needs no
  // values.
  StatusOr<v1::Manifest> Describe() const;

  // Serializes the objects.
  StatusOr<MemorySource> Build() const;

 private:
  struct Values {
    uint32_t blob;
    std::optional<Box> box;
    Bytes bytes;
  };

  static Status Hold(const Values& values, MemorySource& source);

  v1::Manifest manifest_;
  std::vector<Values> values_;
  std::vector<std::shared_ptr<const std::string>> owned_;
  std::vector<std::pair<uint32_t, std::function<StatusOr<std::string>()>>> objects_;
  Status first_error_;
};

}  // namespace tensorkeep
