#include "client/cli/save_flags.h"

#include <unistd.h>

#include <absl/strings/numbers.h>

#include "client/cli/describe.h"
#include "client/cli/progress_bar.h"
#include "client/cli/removals.h"
#include "client/cli/table.h"
#include "client/transfer/file_source.h"
#include "client/transfer/files/unread.h"
#include "core/base/quantity.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

StatusOr<SaveOptions::StoreAs> ParseStoreAs(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos)
    return Invalid("{} is not GLOB=bf16, such as 'optim.*=bf16'", Quoted(text));
  TK_ASSIGN_OR_RETURN(const v1::Dtype dtype, ParseDtype(text.substr(equals + 1)));
  return SaveOptions::StoreAs{text.substr(0, equals), dtype};
}

StatusOr<v1::ByteOrder> ParseSourceOrder(std::string_view text) {
  if (text != "little" && text != "big")
    return Invalid("{} is neither little nor big", Quoted(text));
  return ParseByteOrder(text);
}

}  // namespace

std::vector<Parameter> WithSaveFlags(std::vector<Parameter> parameters) {
  parameters.insert(
      parameters.end(),
      {
          {"--overwrite",
           "Replace the checkpoint at this step, which goes to the trash, or move this tag"},
          {"--compress", "Compress, without loss"},
          {"--no-compress", "Do not compress, whatever the project's default"},
          {"--delta", "Store only differences from the base, and compress, without loss"},
          {"--no-delta", "Store no differences, whatever the project's default"},
          {"--store-as...", "Keep the float32 tensors that match as bfloat16, losing precision",
           "GLOB=bf16"},
          {"--base", "The checkpoint for reuse and deltas; by default, the run's latest", "NAME"},
          {"--no-reuse", "Send and store every chunk"},
          {"--metric...", "Record a number with the checkpoint", "NAME=VALUE"},
          {"--note...", "Record a text with the checkpoint", "NAME=TEXT"},
          {"--abort-older", "First abort the run's other uploads, and take back their space"},
      });
  return parameters;
}

std::vector<Parameter> WithPushFlags(std::vector<Parameter> parameters) {
  parameters.push_back(
      {"--source-order", "The byte order of files that do not state theirs", "little|big"});
  parameters.push_back({"--source-dtype...",
                        "The dtype of NumPy arrays that state only a size, such as bf16 for <V2",
                        "[GLOB=]DTYPE"});
  parameters.push_back({"--opaque", "Keep every file as plain bytes, without looking into it"});
  return WithSaveFlags(std::move(parameters));
}

StatusOr<std::pair<std::string, double>> ParseMetric(const std::string& text) {
  const size_t equals = text.rfind('=');
  double value = 0;
  if (equals == std::string::npos || !IsUtf8(text) ||
      !absl::SimpleAtod(text.substr(equals + 1), &value)) {
    return UsageError(
        Invalid("{} is not a metric; write NAME=VALUE, such as loss=2.31", Quoted(text)));
  }
  return std::pair(text.substr(0, equals), value);
}

StatusOr<SaveOptions> SaveOptionsOf(const Invocation& call) {
  for (const auto& [one, other] : {std::pair("--compress", "--no-compress"),
                                   {"--delta", "--no-delta"},
                                   {"--base", "--no-reuse"},
                                   {"--delta", "--no-reuse"}}) {
    if (call.Has(one) && call.Has(other))
      return UsageError(Invalid("{} contradicts {}", one, other));
  }
  SaveOptions options = {
      .overwrite = call.Has("--overwrite"),
      .abort_older = call.Has("--abort-older"),
      .compress = If(call.Has("--compress") || call.Has("--no-compress"), call.Has("--compress")),
      .delta = If(call.Has("--delta") || call.Has("--no-delta"), call.Has("--delta")),
      .reuse = !call.Has("--no-reuse"),
      .base = call.Get("--base"),
  };
  for (const std::string& text : call.All("--store-as")) {
    const StatusOr<SaveOptions::StoreAs> rule = ParseStoreAs(text);
    if (!rule.ok()) return UsageError(Annotate(rule.status(), "--store-as"));
    options.store_as.push_back(*rule);
  }
  for (const std::string& text : call.All("--metric")) {
    TK_ASSIGN_OR_RETURN(const auto metric, ParseMetric(text));
    options.metrics[metric.first] = metric.second;
  }
  for (const std::string& text : call.All("--note")) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      return UsageError(
          Invalid("{} is not a note; write NAME=TEXT, such as commit=4f2a9c", Quoted(text)));
    options.notes[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return options;
}

StatusOr<std::unique_ptr<Source>> OpenInput(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto source_order, call.Parse("--source-order", ParseSourceOrder));
  ScanOptions options = {source_order, call.Has("--opaque")};
  for (const std::string& text : call.All("--source-dtype")) {
    const StatusOr<formats::DtypeRule> rule = formats::DtypeRule::Parse(text);
    if (!rule.ok()) return UsageError(Annotate(rule.status(), "--source-dtype"));
    options.source_dtypes.push_back(*rule);
  }
  if (call.Get("PATH") != "-") return OpenPath(call.Get("PATH"), options);
  if (isatty(STDIN_FILENO) != 0)
    return UsageError(Invalid("- reads a file from a pipe, not from the terminal"));
  return OpenStream(stdin, options, call.stop);
}

Status SaveAndReport(const Invocation& call, std::string_view verb, SaveOptions options,
                     absl::FunctionRef<StatusOr<SaveResult>(const SaveOptions&)> save,
                     const std::optional<std::vector<std::string>>& unread) {
  ProgressBar bar(call.stop);
  options.control = bar.control();
  TK_ASSIGN_OR_RETURN(const SaveResult saved, save(options));
  const v1::CheckpointInfo& info = saved.checkpoint;
  const std::string rate = bar.Finish(info.logical_bytes());
  if (unread && !unread->empty()) {
    PrintNote(fmt::format(
        "could not read {}; any weights there are stored as plain bytes, which a pull "
        "cannot convert; for a NumPy array of a type such as V2, push again with --source-dtype",
        JoinDescriptions(*unread)));
  }
  if (call.json) {
    JsonObject outcome = ToJson(info)
                             .Add("sent_bytes", saved.sent_bytes)
                             .Add("seconds", bar.seconds())
                             .Add("removed", ToJson(saved.removed));
    PrintJson(unread ? outcome.Add("unread", *unread) : outcome);
    return OkStatus();
  }
  const std::string remarks = Remarks(info);
  Say("{} {}: {}, {}; sent {}, stored {}{}", verb, info.name(), Counted(info.blob_count(), "blob"),
      rate, FormatSize(saved.sent_bytes), FormatSize(info.stored_bytes()),
      remarks.empty() ? "" : "; " + remarks);
  PrintRemovals(saved.removed);
  return OkStatus();
}

}  // namespace tensorkeep::cli
