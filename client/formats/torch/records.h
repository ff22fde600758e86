// A zip archive as PyTorch uses it: records under one top folder.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/formats/pickle/unpickle.h"
#include "client/formats/torch/tensor_table.h"
#include "client/formats/zip/archive.h"

namespace tensorkeep::formats::torch {

// The top folder of an archive, with its slash. Empty if its first member is in none.
std::string TopFolderOf(const zip::Archive& archive);

// Returns the order that the record "byteorder" states, or nullopt if there is no such record.
StatusOr<std::optional<v1::ByteOrder>> ReadOrderMark(const zip::Archive& archive);

// Whether the record only describes how the archive was written, such as its version or byte order.
bool IsBookkeeping(std::string_view record);

class Records {
 public:
  // Opens the archive, with its storages' records inflated by Archive::Unpack. Returns
  // UNIMPLEMENTED for a valid zip archive that PyTorch did not write.
  static StatusOr<Records> Read(InputPtr input);
  static StatusOr<Records> Of(zip::Archive archive);

  const zip::Archive& archive() const { return archive_; }
  // Whether `archive()` is the input byte for byte, which means that nothing had to be inflated.
  bool is_as_given() const { return is_as_given_; }
  // Returns the top folder, with its trailing slash.
  const std::string& folder() const { return folder_; }
  const zip::Member* Find(std::string_view record) const;
  bool HoldsStorage(const zip::Member& member) const;

  bool is_script() const {
    return Find("constants.pkl") != nullptr || Find("model.json") != nullptr;
  }
  // Returns the order that the record "byteorder" states or, without one, that the pickles reveal.
  std::optional<v1::ByteOrder> order() const { return order_; }
  // Returns the byte order of the pickles' operands. See pickle::ReadInstruction.
  v1::ByteOrder pickle_order() const { return pickle_order_; }

  StatusOr<std::unique_ptr<const pickle::Pickle>> Unpickle(std::string_view record) const;

  // Points `storage` at the bytes of `record`, and checks their size.
  Status Locate(std::string_view record, v1::ByteOrder order, Storage& storage) const;

 private:
  Records(zip::Archive archive, std::string folder)
      : archive_(std::move(archive)), folder_(std::move(folder)) {}

  Status FindOrders();

  zip::Archive archive_;
  std::string folder_;
  bool is_as_given_ = true;
  std::optional<v1::ByteOrder> order_;
  v1::ByteOrder pickle_order_ = v1::BYTE_ORDER_LITTLE;
};

}  // namespace tensorkeep::formats::torch
