#include "client/formats/torch/exported/exported.h"

#include <algorithm>
#include <set>

#include "client/formats/remedy.h"
#include "client/formats/torch/compose.h"
#include "client/formats/torch/exported/config.h"
#include "client/formats/torch/source_order.h"
#include "client/formats/torch/state_reader.h"
#include "client/formats/torch/torch.h"
#include "client/formats/torch/zip_form.h"
#include "client/formats/uninterpreted.h"
#include "client/formats/zip/writer.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

constexpr std::string_view kOldProgram = "serialized_exported_program.json";

// A member's name without the top folder.
std::string_view RecordOf(const zip::Member& member, std::string_view folder) {
  return std::string_view(member.name).substr(member.name.starts_with(folder) ? folder.size() : 0);
}

bool IsOldTensorFile(std::string_view record) {
  return record.starts_with("serialized_state_dict.") ||
         record.starts_with("serialized_constants.");
}

bool IsAmongTensors(std::string_view record) {
  return record.starts_with("data/weights/") || record.starts_with("data/constants/") ||
         IsOldTensorFile(record);
}

// Returns the name of the program whose tensors the record describes or holds, or nullopt for any
// other record.
std::optional<std::string_view> ProgramOf(std::string_view record) {
  if (IsOldTensorFile(record)) return "model";
  if (!IsAmongTensors(record)) return std::nullopt;
  record.remove_prefix(record.rfind('/') + 1);
  for (const std::string_view end : {"_weights_config.json", "_constants_config.json", ".pt"}) {
    if (record.ends_with(end)) return record.substr(0, record.size() - end.size());
  }
  return std::nullopt;
}

class ExportedReader {
 public:
  ExportedReader(const zip::Archive& given, const ParseContext& context, Contents& contents)
      : folder_(TopFolderOf(given)),
        archive_(given.Unpack(
            [&](const zip::Member& member) { return IsAmongTensors(RecordOf(member, folder_)); })),
        context_(context),
        contents_(contents) {}

  Status Read() {
    contents_.input = archive_.input();
    contents_.file.set_format(std::string(kExported.name));
    contents_.LeaveUninterpreted("", "the exported program");
    TK_ASSIGN_OR_RETURN(mark_, ReadOrderMark(archive_));
    ChooseOrder(mark_, context_, contents_.file);

    std::set<std::string_view> programs;
    for (const zip::Member& member : archive_.members()) {
      if (const auto program = ProgramOf(RecordOf(member, folder_))) programs.insert(*program);
    }
    for (const zip::Member& member : archive_.members()) {
      const std::string_view record = RecordOf(member, folder_);
      const std::optional<std::string_view> program = ProgramOf(record);
      if (!program) continue;
      const std::string root(programs.size() > 1 ? *program : "");
      TK_RETURN_IF_ERROR(Annotate(
          record.ends_with("_config.json") ? ReadConfig(member, root) : ReadSavedFile(member, root),
          Quoted(record)));
    }
    ListUnreadRecords();
    TK_RETURN_IF_ERROR(table_.Finish(contents_));
    return CheckDefaultOrder(context_, contents_);
  }

 private:
  Status ReadConfig(const zip::Member& config, const std::string& root) {
    used_.insert(&config);
    if (config.size > config_bytes_left_)
      return Invalid("the descriptions of tensors exceed the limit of 64 MiB");
    config_bytes_left_ -= config.size;
    TK_ASSIGN_OR_RETURN(const std::string text, archive_.Load(config, config.size));
    TK_ASSIGN_OR_RETURN(std::vector<Payload> payloads, ParsePayloadConfig(text));
    const std::string folder = config.name.substr(0, config.name.rfind('/') + 1);
    for (Payload& payload : payloads) {
      const std::string name = root.empty() ? payload.name : root + "." + payload.name;
      const zip::Member* member = archive_.Find(folder + payload.record);
      if (member == nullptr)
        return Invalid("the archive lacks the record {}, which holds {}", Quoted(payload.record),
                       Quoted(name));
      if (payload.is_pickled && payload.is_tensor) {
        TK_RETURN_IF_ERROR(Annotate(ReadSavedFile(*member, name), Quoted(name)));
      } else {
        TK_RETURN_IF_ERROR(AddRaw(name, std::move(payload), *member));
      }
    }
    return OkStatus();
  }

  Status AddRaw(const std::string& name, Payload payload, const zip::Member& member) {
    used_.insert(&member);
    if (!payload.view) {
      contents_.LeaveUninterpreted(
          name, payload.is_tensor ? unread::kUnknownType : unread::kCustomObject);
      return OkStatus();
    }
    // A program that was exported with fake tensors has empty records.
    if (member.size == 0 && std::ranges::count(payload.view->shape(), 0U) == 0) {
      contents_.LeaveUninterpreted(name, unread::kWithoutValues);
      return OkStatus();
    }
    Storage storage = {.key = std::string(RecordOf(member, folder_)),
                       .bytes = member.size,
                       .device = std::move(payload.device)};
    storage.SetAt(archive_.input(), member.offset, contents_.file.byte_order());
    TK_ASSIGN_OR_RETURN(const uint32_t index, table_.Declare(std::move(storage)));
    payload.view->set_name(name);
    payload.view->set_blob(index);
    return table_.AddTensor(*std::move(payload.view)).status();
  }

  // Names the tensors of a torch.save file by their paths from `root`.
  Status ReadSavedFile(const zip::Member& member, const std::string& root) {
    // Reading each record only once bounds the work that a short description can cause.
    if (!used_.insert(&member).second) return Invalid("its record is also that of something else");
    if (member.size == 0) return OkStatus();
    TK_ASSIGN_OR_RETURN(const Records records,
                        Records::Read(PartOf(archive_.input(), member.offset, member.size)));
    if (!records.is_as_given())
      return Invalid("its storages are deflated, which PyTorch never does");
    // The oldest form records its byte order only within these files.
    if (!mark_ && records.order()) {
      mark_ = records.order();
      ChooseOrder(mark_, context_, contents_.file);
    }
    const v1::ByteOrder order = records.order().value_or(contents_.file.byte_order());
    const std::string prefix = fmt::format("{}/", &member - archive_.members().data());
    const size_t first_storage = table_.storages().size();
    TK_ASSIGN_OR_RETURN(const auto pickle, records.Unpickle("data.pkl"));
    TK_ASSIGN_OR_RETURN(const auto tensors, PickledTensors::Declare(*pickle, prefix, table_));
    for (Storage& storage : std::span(table_.storages()).subspan(first_storage)) {
      TK_RETURN_IF_ERROR(
          records.Locate("data/" + storage.key.substr(prefix.size()), order, storage));
      storage.place = {.offset = member.offset + storage.offset};
    }
    return StateReader(tensors, table_, contents_, root).Read(*pickle).status();
  }

  // AOTInductor and ExecuTorch put their own forms of a model, and its weights, into the archive.
  void ListUnreadRecords() {
    std::set<std::string_view> folders;
    for (const zip::Member& member : archive_.members()) {
      const std::string_view record = RecordOf(member, folder_);
      const bool is_data = record.starts_with("data/") || record.starts_with("xl_model_weights/");
      if (is_data && member.size > 0 && !used_.contains(&member) &&
          !record.starts_with("data/sample_inputs/"))
        folders.insert(record.substr(0, record.rfind('/')));
    }
    for (const std::string_view folder : folders)
      contents_.LeaveUninterpreted(folder, unread::kCompiled);
  }

  const std::string folder_;
  const zip::Archive archive_;
  const ParseContext& context_;
  Contents& contents_;
  std::optional<v1::ByteOrder> mark_;
  TensorTable table_;
  std::set<const zip::Member*> used_;
  uint64_t config_bytes_left_ = kMaxPayloadConfigBytes;
};

// The newer forms have a top folder, and so are recognised as torch.save's files are.
bool RecognizeOldExported(std::string_view head) {
  return zip::FirstName(head).starts_with("serialized_");
}

Status ParseExported(const ParseContext& context, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const zip::Archive archive, zip::Archive::Read(contents.input));
  if (IsExported(archive)) return ReadExported(archive, context, contents);
  return Suggest(Remedy::kStoreOpaque,
                 Error(StatusCode::kUnimplemented,
                       "it is a zip archive that torch.export.save did not write"));
}

// Whether the member is a nested torch.save file. A raw storage cannot be mistaken for one, since a
// PushedFile reads it as zeros.
StatusOr<bool> IsSavedFile(const PushedFile& pushed, const zip::Member& member) {
  if (!pushed.HoldsValues(member.offset, member.offset + member.stored_size)) return false;
  TK_ASSIGN_OR_RETURN(const std::string head,
                      ReadUpTo(pushed, member.offset, zip::kLocalMagic.size()));
  return head == zip::kLocalMagic;
}

// The sample inputs are copied unchanged. They state their own byte order, which PyTorch honours.
StatusOr<Output> RewriteExported(const PushedFilePtr& pushed, const Target& target) {
  if (target.order != pushed->file().byte_order()) {
    TK_RETURN_IF_ERROR(CheckStoragesCanBeSwapped(*pushed));
    for (const v1::Uninterpreted& thing : pushed->file().uninterpreted()) {
      if (MayHoldWeights(thing)) target.leave(thing);
    }
    if (pushed->file().blob_count() == 0) return pushed->AsPushed();
  } else if (!pushed->IsNarrowed()) {
    return pushed->AsPushed();
  }

  TK_ASSIGN_OR_RETURN(const zip::Archive archive, zip::Archive::Read(pushed));
  const std::string marker = TopFolderOf(archive) + "byteorder";
  zip::Writer writer;
  for (const zip::Member& member : archive.members()) {
    const uint64_t end = member.offset + member.stored_size;
    TK_ASSIGN_OR_RETURN(const bool is_saved_file, IsSavedFile(*pushed, member));
    if (member.name == marker) {
      writer.Add(member, MarkerOf(target.order));
    } else if (is_saved_file) {
      TK_ASSIGN_OR_RETURN(const Records records, Records::Read(archive.Open(member)));
      TK_ASSIGN_OR_RETURN(const Output inner, RewriteRecords(records, *pushed, member.offset,
                                                             target.order, v1::BYTE_ORDER_LITTLE));
      writer.Add({.name = member.name, .utf8 = member.utf8, .size = inner.size()},
                 [&](Output& output) { output.Add(inner); });
    } else if (pushed->HoldsValues(member.offset, end)) {
      writer.Add(member,
                 [&](Output& output) { pushed->CopyTo(output, member.offset, end, target.order); });
    } else {
      writer.Copy(member, *pushed);
    }
  }
  if (archive.Find(marker) == nullptr && archive.Find(kOldProgram) == nullptr)
    writer.Add({.name = marker}, MarkerOf(target.order));
  return writer.Finish();
}

StatusOr<Leftovers> FindExportedLeftovers(const PushedFilePtr& pushed) {
  TK_ASSIGN_OR_RETURN(const zip::Archive archive, zip::Archive::Read(pushed));
  const std::string folder = TopFolderOf(archive);
  Leftovers leftovers;
  for (const zip::Member& member : archive.members()) {
    const std::string record(RecordOf(member, folder));
    TK_ASSIGN_OR_RETURN(const bool is_saved_file, IsSavedFile(*pushed, member));
    if (is_saved_file) {
      TK_ASSIGN_OR_RETURN(const Records records, Records::Read(archive.Open(member)));
      if (const zip::Member* pickle = records.Find("data.pkl"))
        leftovers[record] = records.archive().Open(*pickle);
    } else if (!IsBookkeeping(record) &&
               !pushed->HoldsValues(member.offset, member.offset + member.stored_size)) {
      leftovers[record] = archive.Open(member);
    }
  }
  return leftovers;
}

}  // namespace

bool IsExported(const zip::Archive& archive) {
  return archive.Find(TopFolderOf(archive) + "archive_format") != nullptr ||
         archive.Find(kOldProgram) != nullptr;
}

Status ReadExported(const zip::Archive& archive, const ParseContext& context, Contents& contents) {
  return ExportedReader(archive, context, contents).Read();
}

const Format kExported = {.name = "pt2",
                          .extensions = {".pt2"},
                          .owns_extensions = true,
                          .recognize = RecognizeOldExported,
                          .parse = ParseExported,
                          .rewrite = RewriteExported,
                          .find_leftovers = FindExportedLeftovers};

}  // namespace tensorkeep::formats::torch
