#include <algorithm>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

using Writer = v1::ListUploadsResponse::Writer;

uint64_t BytesLeft(const Writer& writer) { return writer.total_bytes() - writer.written_bytes(); }

Writer AllWriters(const v1::ListUploadsResponse& upload) {
  Writer all;
  for (const Writer& writer : upload.writers()) {
    all.set_written_bytes(all.written_bytes() + writer.written_bytes());
    all.set_total_bytes(all.total_bytes() + writer.total_bytes());
  }
  return all;
}

// Returns the writers that have not finished, starting with the one that has the most left.
std::vector<Writer> WritersBehind(const v1::ListUploadsResponse& upload) {
  std::vector<Writer> behind(upload.writers().begin(), upload.writers().end());
  std::erase_if(behind, [](const Writer& writer) { return BytesLeft(writer) == 0; });
  std::ranges::stable_sort(behind, std::greater(), BytesLeft);
  return behind;
}

JsonObject UploadToJson(const v1::ListUploadsResponse& upload) {
  std::vector<JsonObject> writers;
  for (const Writer& writer : upload.writers()) {
    writers.push_back(JsonObject()
                          .Add("writer", writer.writer())
                          .Add("written_bytes", writer.written_bytes())
                          .Add("total_bytes", writer.total_bytes()));
  }
  std::vector<uint32_t> behind;
  for (const Writer& writer : WritersBehind(upload)) behind.push_back(writer.writer());
  const Writer all = AllWriters(upload);
  return JsonObject()
      .Add("id", upload.upload_id())
      .Add("name", upload.name())
      .Add("written_bytes", all.written_bytes())
      .Add("total_bytes", all.total_bytes())
      .Add("reserved_bytes", upload.reserved_bytes())
      .Add("lease_seconds_left", upload.lease_seconds_left())
      .Add("behind", behind)
      .Add("writers", writers);
}

std::string DescribeWaiting(const v1::ListUploadsResponse& upload) {
  const std::vector<Writer> behind = WritersBehind(upload);
  if (behind.empty()) return "the commit";
  return fmt::format("writer {} ({} left){}", behind[0].writer(), FormatSize(BytesLeft(behind[0])),
                     behind.size() == 1 ? "" : fmt::format(" and {} more", behind.size() - 1));
}

Status AbortUpload(const Invocation& call) {
  const std::string id = call.Get("--abort");
  TK_RETURN_IF_ERROR(call.client.Join(Printable(id)).Abort());
  if (call.json) {
    PrintJson(JsonObject().Add("aborted", id));
  } else {
    Say("aborted {}", id);
  }
  return OkStatus();
}

Status RunUploads(const Invocation& call) {
  if (call.Has("--abort")) return AbortUpload(call);
  TK_ASSIGN_OR_RETURN(const std::vector<v1::ListUploadsResponse> uploads,
                      call.client.ListUploads(call.Get("PROJECT")));
  std::vector<JsonObject> list;
  Table table({"ID", "NAME", "BEGAN", ">WRITTEN", ">RESERVED", ">LEASE LEFT", "WAITING FOR"});
  for (const v1::ListUploadsResponse& upload : uploads) {
    const Writer all = AllWriters(upload);
    list.push_back(UploadToJson(upload));
    table.Add(
        {upload.upload_id(), upload.name(), FormatTime(upload.began_unix_ms()),
         fmt::format("{} of {}", FormatSize(all.written_bytes()), FormatSize(all.total_bytes())),
         FormatSize(upload.reserved_bytes()), FormatDuration(upload.lease_seconds_left()),
         DescribeWaiting(upload)});
  }
  call.json ? PrintJson(list) : table.Print();
  return OkStatus();
}

}  // namespace

Command UploadsCommand() {
  return {
      "uploads",
      "List the saves in flight and the writers that they wait for, or abort one",
      {{"[PROJECT]", "By default, all"}, {"--abort", "End this upload, and free its space", "ID"}},
      {"uploads", "uploads --abort 3f2a9c0e5b7d41c8a6e2f09b1d4c7a53"},
      RunUploads};
}

}  // namespace tensorkeep::cli
