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

  // The storage's location. The file's parser must set these fields before TensorTable::Finish.
  InputPtr input;
  uint64_t offset = 0;
  v1::ByteOrder order = v1::BYTE_ORDER_LITTLE;
  bool imaginary_first = false;
  // Where the storage lies in a pushed file, if it does so verbatim. Only `data_file` and `offset`
  // are used.
  std::optional<Placement> place;

  // The size of an element, and the number of elements. An untyped storage counts bytes.
  uint64_t unit() const;
  uint64_t count() const { return bytes / unit(); }

  // Sets the location and the placement of a storage that lies at offset `at` of the file itself.
  void SetAt(InputPtr file, uint64_t at, v1::ByteOrder file_order);
};

// Returns one past the last storage element that the tensor uses, or nullopt if that exceeds the
// size limit.
std::optional<uint64_t> ReachOf(const v1::View& tensor);

// Whether the tensor covers a whole storage of `bytes` bytes, row-major, with the values as they
// are stored.
bool IsWholeStorage(const v1::View& tensor, uint64_t bytes);

class TensorTable {
 public:
  // Adds a storage, and returns its index. A key may be declared again, with the same dtype and
  // size.
  StatusOr<uint32_t> Declare(Storage storage);
  // `tensor.blob` is the index of its storage. Returns the number by which State::View refers to
  // it.
  StatusOr<uint32_t> AddTensor(v1::View tensor);

  std::vector<Storage>& storages() { return storages_; }
  const std::vector<v1::View>& tensors() const { return tensors_; }
  // Returns the storage with this key, or null.
  Storage* Find(const std::string& key);

  // Adds a blob for each storage. Among the tensors that cover the whole storage, the first by name
  // becomes the blob; all other tensors become views. Then updates the View nodes of the state in
  // `contents` to refer to these blobs and views.
  Status Finish(Contents& contents);

 private:
  Status AddStorage(const Storage& storage, const std::vector<uint32_t>& users, Contents& contents,
                    std::vector<v1::StateNode>& leaves);

  std::vector<Storage> storages_;
  absl::flat_hash_map<std::string, uint32_t> by_key_;
  std::vector<v1::View> tensors_;
};

}  // namespace tensorkeep::formats::torch
