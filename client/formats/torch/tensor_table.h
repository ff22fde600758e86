// Turning storages, and the tensors on them, into blobs and views.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "client/formats/contents.h"

namespace tensorkeep::formats::torch {

struct Storage {
  // Unique within the table.
  std::string key;
  // Unspecified for an untyped storage, which takes the dtype of its tensors.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
  uint64_t bytes = 0;
  std::string device;

  // Where it is. The file's reader fills these in before TensorTable::Finish.
  InputPtr input;
  uint64_t offset = 0;
  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
  bool imaginary_first = false;
  // Its `data_file` and `offset`, if the storage lies in a file as it is.
  std::optional<Placement> place;

  // The size of an element, and how many there are. Those of an untyped storage are bytes.
  uint64_t unit() const;
  uint64_t count() const { return bytes / unit(); }

  // For one that lies in the file itself.
  void SetAt(InputPtr file, uint64_t at, v1::ByteOrder file_order);
};

// One past the last element of its storage that a tensor uses. Empty if that overflows.
std::optional<uint64_t> ReachOf(const v1::View& tensor);

// Whether the tensor is all of `bytes`, row-major, with the values as they are stored.
bool IsWholeStorage(const v1::View& tensor, uint64_t bytes);

class TensorTable {
 public:
  // Returns its index. A key may be declared again, with the same dtype and size.
  StatusOr<uint32_t> Declare(Storage storage);
  // `tensor.blob` is the index of its storage. Returns the number by which State::View refers to
  // it.
  StatusOr<uint32_t> AddTensor(v1::View tensor);

  std::vector<Storage>& storages() { return storages_; }
  const std::vector<v1::View>& tensors() const { return tensors_; }
  // Null if there is none.
  Storage* Find(const std::string& key);

  // Adds a blob for each storage. Of the tensors that are all of it, the one whose name is least
  // names it; the others become views. Then points the View nodes of the contents' state at these.
  Status Finish(Contents& contents);

 private:
  Status AddStorage(const Storage& storage, const std::vector<uint32_t>& users, Contents& contents,
                    std::vector<v1::StateNode>& leaves);

  std::vector<Storage> storages_;
  absl::flat_hash_map<std::string, uint32_t> by_key_;
  std::vector<v1::View> tensors_;
};

}  // namespace tensorkeep::formats::torch
