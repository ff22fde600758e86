#include "client/lib/builder.h"

#include <algorithm>

#include "core/manifest/check.h"
#include "core/manifest/manifest.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {

uint32_t CheckpointBuilder::AddTensor(std::string name, v1::Dtype dtype, const Dims& shape,
                                      std::optional<Bytes> values) {
  const uint32_t index = BlobCount(manifest_);
  v1::Blob& added = *manifest_.add_blobs();
  added.set_name(std::move(name));
  added.set_dtype(dtype);
  added.mutable_shape()->Add(shape.begin(), shape.end());
  if (values) values_.push_back({index, std::nullopt, *values});
  return index;
}

void CheckpointBuilder::AddShard(uint32_t blob, const Box& box, uint32_t writer,
                                 std::optional<Bytes> values) {
  v1::Shard& shard = *manifest_.add_shards();
  shard.set_blob(blob);
  shard.mutable_offset()->Add(box.offset.begin(), box.offset.end());
  shard.mutable_shape()->Add(box.shape.begin(), box.shape.end());
  shard.set_writer(writer);
  if (values) values_.push_back({blob, box, *values});
}

uint32_t CheckpointBuilder::AddStrings(std::string name, const Dims& shape,
                                       std::span<const std::string> strings) {
  if (CheckedProduct(shape) != strings.size()) {
    first_error_.Update(Invalid("tensor {}: the shape {} does not hold {}", Quoted(name),
                                FormatShape(shape), Counted(strings.size(), "string")));
  }
  auto encoded = std::make_shared<std::string>();
  for (const std::string& string : strings) {
    AppendLittle(uint64_t{string.size()}, *encoded);
    *encoded += string;
  }
  owned_.push_back(encoded);
  const uint32_t index = AddTensor(std::move(name), v1::DTYPE_STRING, shape, AsBytes(*encoded));
  blob(index).set_size(encoded->size());
  return index;
}

uint32_t CheckpointBuilder::AddOpaque(std::string name, std::string type_name, Bytes bytes) {
  const uint32_t index = AddTensor(std::move(name), v1::DTYPE_OPAQUE, {}, bytes);
  blob(index).set_type_name(std::move(type_name));
  blob(index).set_size(bytes.size());
  return index;
}

uint32_t CheckpointBuilder::AddView(v1::View view) {
  *manifest_.add_views() = std::move(view);
  return manifest_.views_size() - 1;
}

uint32_t CheckpointBuilder::AddAlias(std::string name, uint32_t blob) {
  v1::View view;
  view.set_name(std::move(name));
  view.set_blob(blob);
  if (blob < BlobCount(manifest_)) {
    view.set_dtype(BlobAt(manifest_, blob).dtype());
    *view.mutable_shape() = BlobAt(manifest_, blob).shape();
  }
  return AddView(std::move(view));
}

StatusOr<v1::Manifest> CheckpointBuilder::Describe() const {
  TK_RETURN_IF_ERROR(first_error_);
  TK_RETURN_IF_ERROR(CheckByteOrder(manifest_.writer_byte_order()));
  TK_RETURN_IF_ERROR(CheckManifest(manifest_));
  return manifest_;
}

Status CheckpointBuilder::Hold(const Values& values, MemorySource& source) {
  TK_ASSIGN_OR_RETURN(Region region,
                      Resolve(source.manifest_, Selection{values.blob, values.box}, std::nullopt));
  if (region.bytes() != values.bytes.size()) {
    return Invalid("{} needs {} bytes, but was given {}",
                   tensorkeep::Describe(BlobAt(source.manifest_, values.blob)), region.bytes(),
                   values.bytes.size());
  }
  if (!values.bytes.empty())
    source.blobs_[values.blob].push_back({std::move(region.units), values.bytes});
  return OkStatus();
}

StatusOr<MemorySource> CheckpointBuilder::Build() const {
  MemorySource source;
  TK_ASSIGN_OR_RETURN(source.manifest_, Describe());
  source.blobs_.resize(BlobCount(manifest_));
  source.owned_ = owned_;
  for (const Values& values : values_) TK_RETURN_IF_ERROR(Hold(values, source));

  for (const auto& [index, serialize] : objects_) {
    v1::Blob& object = *source.manifest_.mutable_blobs(static_cast<int>(index));
    StatusOr<std::string> bytes = serialize();
    if (bytes.ok() && bytes->size() > object.size()) {
      bytes = Invalid("the serializer {} gave {} bytes, more than its max_size of {}",
                      Quoted(object.type_name()), bytes->size(), object.size());
    }
    TK_RETURN_IF_ERROR(Annotate(bytes.status(), tensorkeep::Describe(object)));
    object.set_size(bytes->size());
    source.owned_.push_back(std::make_shared<const std::string>(*std::move(bytes)));
    TK_RETURN_IF_ERROR(Hold({index, std::nullopt, AsBytes(*source.owned_.back())}, source));
  }
  for (std::vector<MemorySource::Held>& parts : source.blobs_) {
    std::ranges::sort(parts, {}, [](const MemorySource::Held& held) { return held.units.offset; });
  }
  return source;
}

}  // namespace tensorkeep
