// Reading the zip form, and writing it again for the other byte order.
#include "client/formats/torch/zip_form.h"

#include <algorithm>

#include "client/formats/io/packing.h"
#include "client/formats/pickle/opcodes.h"
#include "client/formats/remedy.h"
#include "client/formats/torch/compose.h"
#include "client/formats/torch/exported/exported.h"
#include "client/formats/torch/model_json.h"
#include "client/formats/torch/records.h"
#include "client/formats/torch/source_order.h"
#include "client/formats/torch/state_reader.h"
#include "client/formats/torch/torch.h"
#include "client/formats/zip/writer.h"
#include "core/base/quantity.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

bool RecognizeZip(std::string_view head) {
  return zip::FirstName(head).find('/') != std::string_view::npos;
}

Status ReadSaved(const Records& records, TensorTable& table, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const auto pickle, records.Unpickle("data.pkl"));
  TK_ASSIGN_OR_RETURN(const auto tensors, PickledTensors::Declare(*pickle, "data/", table));
  TK_ASSIGN_OR_RETURN(const State state, StateReader(tensors, table, contents).Read(*pickle));
  state.StoreIn(contents.manifest);
  return OkStatus();
}

Status ReadScript(const Records& records, TensorTable& table, Contents& contents) {
  contents.file.set_format(std::string(kScript.name));
  contents.LeaveUninterpreted("", "the TorchScript code and attributes");
  if (const zip::Member* json = records.Find("model.json")) {
    TK_ASSIGN_OR_RETURN(const std::string text, records.archive().Load(*json, kMaxModelJsonBytes));
    return ReadModelJson(text, table);
  }
  for (const std::string part : {"data", "constants", "bytecode", "traced_inputs"}) {
    if (part != "data" && records.Find(part + ".pkl") == nullptr) continue;
    TK_ASSIGN_OR_RETURN(const auto pickle, records.Unpickle(part + ".pkl"));
    // Newer bytecode shares the records of the constants.
    const bool shares =
        part == "bytecode" &&
        std::ranges::none_of(records.archive().members(), [&](const zip::Member& member) {
          return member.name.starts_with(records.folder() + "bytecode/");
        });
    TK_ASSIGN_OR_RETURN(
        const auto tensors,
        PickledTensors::Declare(*pickle, shares ? "constants/" : part + "/", table));
    if (part == "data")
      TK_RETURN_IF_ERROR(StateReader(tensors, table, contents).NameTensors(*pickle->root));
    for (size_t i = 0; part == "constants" && i < pickle->root->elements().size(); ++i) {
      StateReader reader(tensors, table, contents, fmt::format("CONSTANTS.c{}", i));
      TK_RETURN_IF_ERROR(reader.NameTensors((*pickle->root)[i]));
    }
  }
  return OkStatus();
}

Status ParseZip(const ParseContext& context, Contents& contents) {
  TK_ASSIGN_OR_RETURN(zip::Archive archive, zip::Archive::Read(contents.input));
  if (IsExported(archive)) return ReadExported(archive, context, contents);
  TK_ASSIGN_OR_RETURN(const Records records, Records::Of(std::move(archive)));
  contents.input = records.archive().input();
  const v1::ByteOrder order = ChooseOrder(records.order(), context, contents.file);
  TensorTable table;
  TK_RETURN_IF_ERROR((records.is_script() ? ReadScript : ReadSaved)(records, table, contents));
  for (Storage& storage : table.storages())
    TK_RETURN_IF_ERROR(records.Locate(storage.key, order, storage));
  TK_RETURN_IF_ERROR(table.Finish(contents));
  return CheckDefaultOrder(context, contents);
}

StatusOr<uint64_t> AlignmentOf(const Records& records) {
  const zip::Member* member = records.Find(".storage_alignment");
  if (member == nullptr) return zip::kUsualAlignment;
  TK_ASSIGN_OR_RETURN(const std::string text, records.archive().Load(*member, kKiB));
  // A larger alignment would not fit in a zip header's padding field.
  return std::clamp<uint64_t>(ParseUnsigned(text).value_or(zip::kUsualAlignment), 1, 32 * kKiB);
}

StatusOr<Output> RewriteZip(const PushedFilePtr& pushed, const Target& target) {
  TK_ASSIGN_OR_RETURN(const Records records, Records::Read(pushed));
  const v1::ByteOrder pickle_order =
      records.is_script() && !target.little_pickles ? target.order : v1::BYTE_ORDER_LITTLE;
  if (target.order != pushed->file().byte_order()) {
    TK_RETURN_IF_ERROR(CheckStoragesCanBeSwapped(*pushed));
  } else if (!pushed->IsNarrowed() && !(target.little_pickles && records.is_script())) {
    return pushed->AsPushed();
  }

  return RewriteRecords(records, *pushed, 0, target.order, pickle_order);
}

StatusOr<Leftovers> FindZipLeftovers(const PushedFilePtr& pushed) {
  TK_ASSIGN_OR_RETURN(const Records records, Records::Read(pushed));
  Leftovers leftovers;
  for (const zip::Member& member : records.archive().members()) {
    const std::string record =
        member.name.substr(member.name.starts_with(records.folder()) ? records.folder().size() : 0);
    if (!IsBookkeeping(record) && !records.HoldsStorage(member))
      leftovers[record] = records.archive().Open(member);
  }
  return leftovers;
}

}  // namespace

Status CheckStoragesCanBeSwapped(const PushedFile& pushed) {
  const v1::File& file = pushed.file();
  for (const v1::View& view : pushed.manifest().views()) {
    if (view.blob() - file.first_blob() < file.blob_count() &&
        NumberBytes(view.dtype()) != NumberBytes(BlobAt(pushed.manifest(), view.blob()).dtype())) {
      return Suggest(Remedy::kWriteEachTensor,
                     Invalid("tensor {} shares its storage with numbers of another width, so that "
                             "it has no big-endian form",
                             Quoted(view.name())));
    }
  }
  return OkStatus();
}

StatusOr<Output> RewriteRecords(const Records& records, const PushedFile& pushed, uint64_t start,
                                v1::ByteOrder order, v1::ByteOrder pickle_order) {
  constexpr uint64_t kMaxPickleBytes = 128 * kMiB;
  TK_ASSIGN_OR_RETURN(const uint64_t alignment, AlignmentOf(records));
  zip::Writer writer(alignment);
  const zip::Member* marker = records.Find("byteorder");
  for (const zip::Member& member : records.archive().members()) {
    const bool is_pickle = member.name.ends_with(".pkl") || member.name.ends_with(".debug_pkl");
    if (&member == marker) {
      writer.Add(member, MarkerOf(order));
    } else if (records.HoldsStorage(member)) {
      writer.Add(member, [&](Output& output) {
        pushed.CopyTo(output, start + member.offset, start + member.offset + member.size, order);
      });
    } else if (is_pickle && pickle_order != records.pickle_order() &&
               !member.name.starts_with(records.folder() + "extra/")) {
      TK_ASSIGN_OR_RETURN(std::string bytes, records.archive().Load(member, kMaxPickleBytes));
      TK_ASSIGN_OR_RETURN(bytes, pickle::ReverseOperands(std::move(bytes), records.pickle_order()));
      writer.Add(member, bytes);
    } else {
      writer.Copy(member, pushed, start);
    }
  }
  if (marker == nullptr) {
    writer.Add(
        {.name = records.folder() + "byteorder", .utf8 = records.archive().members()[0].utf8},
        MarkerOf(order));
  }
  return writer.Finish();
}

const Format kZip = {.name = "torch",
                     .extensions = kExtensions,
                     .recognize = RecognizeZip,
                     .parse = ParseZip,
                     .rewrite = RewriteZip,
                     .check_holds = CheckHolds,
                     .check_holds_node = CheckHoldsNode,
                     .compose = Compose,
                     .find_leftovers = FindZipLeftovers};

const Format kScript = {.name = "torchscript",
                        .extensions = kExtensions,
                        .parse = ParseZip,
                        .rewrite = RewriteZip,
                        .find_leftovers = FindZipLeftovers};

}  // namespace tensorkeep::formats::torch
