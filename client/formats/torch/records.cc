#include "client/formats/torch/records.h"

#include <algorithm>

#include "client/formats/pickle/opcodes.h"
#include "client/formats/remedy.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {

std::string TopFolderOf(const zip::Archive& archive) {
  const std::string first = archive.members().empty() ? "" : archive.members()[0].name;
  return first.substr(0, first.find('/') + 1);
}

StatusOr<std::optional<v1::ByteOrder>> ReadOrderMark(const zip::Archive& archive) {
  const zip::Member* member = archive.Find(TopFolderOf(archive) + "byteorder");
  if (member == nullptr) return std::nullopt;
  TK_ASSIGN_OR_RETURN(const std::string text, archive.Load(*member, kKiB));
  if (text != "little" && text != "big")
    return Invalid("its byteorder record says {}, not little or big", Quoted(text));
  return text == "big" ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
}

bool IsBookkeeping(std::string_view record) {
  return record == "byteorder" || record == "version" || record.starts_with('.');
}

StatusOr<Records> Records::Read(InputPtr input) {
  TK_ASSIGN_OR_RETURN(zip::Archive archive, zip::Archive::Read(std::move(input)));
  return Of(std::move(archive));
}

StatusOr<Records> Records::Of(zip::Archive archive) {
  std::string folder = TopFolderOf(archive);
  Records records(std::move(archive), std::move(folder));
  if (records.Find("data.pkl") == nullptr && records.Find("model.json") == nullptr)
    return Suggest(Remedy::kStoreOpaque, Error(StatusCode::kUnimplemented,
                                               "it is a zip archive without data.pkl, so neither "
                                               "torch.save nor torch.jit.save wrote it"));
  records.archive_ = records.archive_.Unpack([&](const zip::Member& member) {
    const bool unpack = records.HoldsStorage(member);
    records.is_as_given_ &= !unpack;
    return unpack;
  });
  TK_RETURN_IF_ERROR(records.FindOrders());
  return records;
}

const zip::Member* Records::Find(std::string_view record) const {
  return archive_.Find(folder_ + std::string(record));
}

bool Records::HoldsStorage(const zip::Member& member) const {
  constexpr std::string_view kFolders[] = {"data/", "constants/", "bytecode/", "traced_inputs/",
                                           "tensors/"};
  return member.name.starts_with(folder_) &&
         std::ranges::any_of(kFolders, [&](std::string_view folder) {
           return std::string_view(member.name).substr(folder_.size()).starts_with(folder);
         });
}

Status Records::FindOrders() {
  TK_ASSIGN_OR_RETURN(order_, ReadOrderMark(archive_));
  const zip::Member* data = Find("data.pkl");
  if (data == nullptr || !is_script()) return OkStatus();

  // Detect byte-swapped pickles from the first string, an attribute's name. Its length has four
  // bytes, of which the highest must be zero.
  const InputPtr input = archive_.Open(*data);
  for (Reader reader(*input, "data.pkl"); reader.ok() && reader.remaining() > 0;) {
    const uint64_t start = reader.position();
    if (static_cast<pickle::Op>(reader.Byte()) == pickle::Op::kBinUnicode) {
      if (reader.Number(4) >> 24 != 0) pickle_order_ = v1::BYTE_ORDER_BIG;
      break;
    }
    reader.Seek(start);
    pickle::ReadInstruction(reader, v1::BYTE_ORDER_LITTLE);
  }
  if (pickle_order_ == v1::BYTE_ORDER_BIG && !order_) order_ = v1::BYTE_ORDER_BIG;
  return OkStatus();
}

StatusOr<std::unique_ptr<const pickle::Pickle>> Records::Unpickle(std::string_view record) const {
  const zip::Member* member = Find(record);
  if (member == nullptr) return Invalid("the archive lacks the record {}", record);
  const InputPtr input = archive_.Open(*member);
  Reader reader(*input, "the pickle");
  auto pickle = pickle::Unpickle(reader, pickle_order_);
  return pickle.ok() ? std::move(pickle) : Annotate(pickle.status(), record);
}

Status Records::Locate(std::string_view record, v1::ByteOrder order, Storage& storage) const {
  const zip::Member* member = Find(record);
  if (member == nullptr || !HoldsStorage(*member))
    return Invalid("the archive lacks the record {}, which holds a storage", Quoted(record));
  // TorchScript's loader ignores the size in the pickle.
  if (is_script()) storage.bytes = RoundDown(member->size, storage.unit());
  if (member->size != storage.bytes) {
    return Invalid("the record {} has {} bytes, but its storage needs {}", Quoted(record),
                   member->size, storage.bytes);
  }
  storage.SetAt(archive_.input(), member->offset, order);
  return OkStatus();
}

}  // namespace tensorkeep::formats::torch
