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

// Collects tensors and other values into a Source that Client::Save can save. Not thread-safe.
//
// The methods that add a blob return its index. Errors are reported later, by Describe and Build.
// Spans of bytes, objects and registries are not copied, and must outlive both the builder and the
// source.
class CheckpointBuilder {
 public:
  // `order` is the byte order of the values in memory.
  explicit CheckpointBuilder(v1::ByteOrder order = kNativeOrder) {
    manifest_.set_writer_byte_order(order);
  }

  // `values` is in row-major order. If it is omitted, supply the values with AddShard or AddValues.
  uint32_t AddTensor(std::string name, v1::Dtype dtype, const Dims& shape,
                     std::optional<Bytes> values = std::nullopt);

  // Declares that `writer` supplies `box` of the blob. Every writer must add all shards, and pass
  // `values` only for its own.
  void AddShard(uint32_t blob, const Box& box, uint32_t writer,
                std::optional<Bytes> values = std::nullopt);

  // Supplies the values of a shard, or of the whole blob if `box` is unset, without declaring a
  // shard. A writer that joins an upload needs only the blobs and these values.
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

  // AddView and AddAlias return the view's index. An alias is a second name for a whole blob, as
  // for tied weights.
  uint32_t AddView(v1::View view);
  uint32_t AddAlias(std::string name, uint32_t blob);

  void SetState(const State& state) { state.StoreIn(manifest_); }

  // Returns the blob, so that other fields such as `device` can be set. `index` must be that of a
  // blob that was added.
  v1::Blob& blob(uint32_t index) { return *manifest_.mutable_blobs(static_cast<int>(index)); }

  // Returns the checked manifest, for Client::Estimate. It needs no values. Objects are not
  // serialized, and are counted at their `max_size`.
  StatusOr<v1::Manifest> Describe() const;

  // Checks the manifest and the sizes of the values, serializes the objects, and returns the
  // source.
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
