#include "client/formats/torch/tensor_table.h"

#include <algorithm>

#include <absl/numeric/int128.h>

#include "client/formats/io/packing.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/manifest/view.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::torch {
namespace {

v1::Dtype DtypeOfStorage(const Storage& storage, const std::vector<const v1::View*>& tensors) {
  if (storage.dtype != v1::DTYPE_UNSPECIFIED) return storage.dtype;
  if (tensors.empty()) return v1::DTYPE_UINT8;
  const v1::Dtype first = tensors[0]->dtype();
  const bool agree =
      std::ranges::all_of(tensors, [&](const v1::View* each) { return each->dtype() == first; });
  return agree && storage.bytes % InfoOf(first).unit_bytes == 0 ? first : v1::DTYPE_UINT8;
}

Status CheckOnStorage(const v1::View& tensor, const Storage& storage, v1::Dtype storage_dtype) {
  if (ReachOf(tensor).value_or(kMaxCheckpointBytes) >
      storage.bytes / InfoOf(tensor.dtype()).unit_bytes) {
    return Invalid("tensor {} reaches past the {} of its storage", Quoted(tensor.name()),
                   Counted(storage.bytes, "byte"));
  }
  if (storage.order == v1::BYTE_ORDER_BIG &&
      NumberBytes(tensor.dtype()) != NumberBytes(storage_dtype)) {
    return Invalid(
        "tensor {} shares a big-endian storage with numbers of another width, so that it has no "
        "little-endian form; clone it before saving",
        Quoted(tensor.name()));
  }
  return OkStatus();
}

void Locate(const Storage& storage, uint32_t blob, Contents& contents) {
  const v1::Dtype dtype = BlobAt(contents.manifest, blob).dtype();
  InputPtr values = PartOf(storage.input, storage.offset, storage.bytes);
  if (storage.imaginary_first) values = SwapComplexParts(std::move(values), dtype);
  contents.locations[blob].extents = {
      {std::move(values), 0, storage.order, UnitsOf(BlobAt(contents.manifest, blob))}};
  if (!storage.place) return;
  Placement& placement = contents.Place(blob, storage.place->offset, storage.order);
  placement.data_file = storage.place->data_file;
  if (storage.imaginary_first) {
    placement.range.mutable_packing()->set_imaginary_first(true);
    placement.range.mutable_packing()->set_size(storage.bytes);
  }
}

}  // namespace

uint64_t Storage::unit() const {
  return dtype == v1::DTYPE_UNSPECIFIED ? 1 : InfoOf(dtype).unit_bytes;
}

void Storage::SetAt(InputPtr file, uint64_t at, v1::ByteOrder file_order) {
  input = std::move(file);
  offset = at;
  order = file_order;
  place = {.offset = at};
}

std::optional<uint64_t> ReachOf(const v1::View& tensor) {
  if (Product(ToDims(tensor.shape())) == 0) return 0;
  absl::uint128 reach = absl::uint128(tensor.offset()) + 1;
  for (int d = 0; d < tensor.shape_size(); ++d)
    reach += absl::uint128(tensor.shape(d) - 1) * tensor.strides(d);
  if (reach > kMaxCheckpointBytes) return std::nullopt;
  return absl::Uint128Low64(reach);
}

bool IsWholeStorage(const v1::View& tensor, uint64_t bytes) {
  const Dims shape = ToDims(tensor.shape());
  return TensorBytes(tensor.dtype(), shape) == bytes &&
         (bytes == 0 || IsAlias(tensor, MakeBlob("", tensor.dtype(), shape)));
}

StatusOr<uint32_t> TensorTable::Declare(Storage storage) {
  const auto [found, is_new] = by_key_.try_emplace(storage.key, storages_.size());
  if (is_new) {
    if (storages_.size() == kMaxBlobsAndViews)
      return Invalid("there are more storages than the limit of {}", kMaxBlobsAndViews);
    storages_.push_back(std::move(storage));
    return found->second;
  }
  // PyTorch lets empty storages of different dtypes share a key.
  const Storage& known = storages_[found->second];
  if (known.bytes != storage.bytes || (known.bytes > 0 && known.dtype != storage.dtype))
    return Invalid("storage {} is declared with two sizes or dtypes", Quoted(storage.key));
  return found->second;
}

StatusOr<uint32_t> TensorTable::AddTensor(v1::View tensor) {
  const v1::Blob described = MakeBlob(tensor.name(), tensor.dtype(), ToDims(tensor.shape()));
  TK_RETURN_IF_ERROR(CheckBlob(described));
  if (tensor.strides_size() != tensor.shape_size())
    return Invalid("{} does not have one stride for each dimension", Describe(described));
  if (tensors_.size() == kMaxBlobsAndViews)
    return Invalid("there are more tensors than the limit of {}", kMaxBlobsAndViews);
  tensor.set_name(described.name());
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

Storage* TensorTable::Find(const std::string& key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : &storages_[found->second];
}

Status TensorTable::AddStorage(const Storage& storage, const std::vector<uint32_t>& users,
                               Contents& contents, std::vector<v1::StateNode>& leaves) {
  std::vector<const v1::View*> tensors;
  tensors.reserve(users.size());
  for (const uint32_t user : users) tensors.push_back(&tensors_[user]);
  const v1::Dtype dtype = DtypeOfStorage(storage, tensors);
  const v1::View* whole = nullptr;
  for (const v1::View* tensor : tensors) {
    TK_RETURN_IF_ERROR(CheckOnStorage(*tensor, storage, dtype));
    if (tensor->dtype() == dtype && IsWholeStorage(*tensor, storage.bytes) &&
        (whole == nullptr || tensor->name() < whole->name())) {
      whole = tensor;
    }
  }

  v1::Blob blob;
  if (whole != nullptr) {
    blob = MakeBlob(whole->name(), dtype, ToDims(whole->shape()));
    blob.set_requires_grad(whole->requires_grad());
    blob.set_is_buffer(whole->is_buffer());
  } else {
    blob =
        MakeBlob("storage " + storage.key, dtype, Dims{storage.bytes / InfoOf(dtype).unit_bytes});
    blob.set_role(v1::BLOB_ROLE_STORAGE);
  }
  blob.set_device(Printable(storage.device));
  TK_ASSIGN_OR_RETURN(const uint32_t index, contents.AddBlob(std::move(blob)));
  Locate(storage, index, contents);

  for (const uint32_t user : users) {
    if (&tensors_[user] == whole) {
      leaves[user].set_blob(index);
    } else {
      leaves[user].set_view(contents.manifest.views_size());
      (*contents.manifest.add_views() = tensors_[user]).set_blob(index);
    }
  }
  return OkStatus();
}

Status TensorTable::Finish(Contents& contents) {
  std::vector<std::vector<uint32_t>> users(storages_.size());
  for (uint32_t i = 0; i < tensors_.size(); ++i) users[tensors_[i].blob()].push_back(i);
  std::vector<v1::StateNode> leaves(tensors_.size());
  for (uint32_t i = 0; i < storages_.size(); ++i)
    TK_RETURN_IF_ERROR(AddStorage(storages_[i], users[i], contents, leaves));
  for (v1::StateNode& node : *contents.manifest.mutable_state()) {
    if (node.has_view()) node = leaves[node.view()];
  }
  return OkStatus();
}

}  // namespace tensorkeep::formats::torch
