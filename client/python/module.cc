// tensorkeep._native. Its types are in tensorkeep/_native.pyi.
#include <pybind11/stl.h>

#include "client/lib/client.h"
#include "client/lib/rpc/config.h"
#include "client/python/calls.h"
#include "client/python/files.h"
#include "client/python/manage.h"
#include "client/python/manifests.h"
#include "client/python/memory.h"
#include "client/python/messages.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::python {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;
using std::stop_token;

SaveOptions Stoppable(SaveOptions options, const stop_token& stop) {
  options.control.stop = stop;
  return options;
}

void BindUpload(py::module_& module) {
  using Self = Held<Upload>;
  py::class_<Self>(module, "Upload")
      .def_property_readonly("id", [](const Self& self) { return self.get().id(); })
      .def("write",
           [](const Self& self, const CheckpointBuilder& contents,
              const std::vector<uint32_t>& blob_indexes, uint32_t writer,
              const SaveOptions& options) {
             Call([&, &upload = self.get()](const stop_token& stop) -> Status {
               TK_ASSIGN_OR_RETURN(const MemorySource source, contents.Build());
               return upload.WritePart(source, blob_indexes, writer, Stoppable(options, stop))
                   .status();
             });
           })
      .def("write_all",
           [](const Self& self, const CheckpointBuilder& contents, const SaveOptions& options) {
             Call([&, &upload = self.get()](const stop_token& stop) -> Status {
               TK_ASSIGN_OR_RETURN(const MemorySource source, contents.Build());
               return upload.Write(source, std::nullopt, Stoppable(options, stop)).status();
             });
           })
      .def("commit",
           [](const Self& self) {
             const auto commit = [&upload = self.get()](const stop_token& stop) {
               return upload.CommitAndReport(stop);
             };
             return ResultAsDict(SaveResult::Of(Call(commit), 0));
           })
      .def("abort",
           [](const Self& self) {
             RunInterruptibly([&upload = self.get()](const stop_token& stop) {
               upload.Abort(stop).IgnoreError();
             });
           })
      .def("close", &Self::Close, py::call_guard<py::gil_scoped_release>());
}

std::vector<LoadTarget> TargetsOf(const py::list& spans, const std::vector<std::string>& dtypes) {
  std::vector<LoadTarget> targets;
  targets.reserve(spans.size());
  for (const py::handle given : spans) {
    NamedSpan span(given);
    const std::string& dtype = dtypes.at(targets.size());
    targets.push_back({std::move(span.name), span.bytes, std::move(span.box),
                       dtype.empty() ? v1::DTYPE_UNSPECIFIED : Unwrap(ParseDtype(dtype))});
  }
  return targets;
}

void BindUpdate(py::module_& module) {
  py::class_<Update>(module, "Update")
      .def_property_readonly("base_id", &Update::base_id)
      .def_property_readonly("fetched_bytes", &Update::fetched_bytes)
      .def("apply", [](Update& self, const py::list& spans) {
        std::vector<MutableBytes> targets;
        targets.reserve(spans.size());
        for (const py::handle span : spans) targets.push_back(NamedSpan(span).bytes);
        Call([&](const stop_token& /*stop*/) { return self.Apply(targets); });
      });
}

void BindCheckpoint(py::module_& module) {
  using Self = Held<Checkpoint>;
  py::class_<Self>(module, "Checkpoint")
      .def("info", [](const Self& self) { return InfoAsDict(self.get().info()); })
      .def("entries", [](const Self& self) { return EntriesOf(self.get().manifest()); })
      .def("has_tree", [](const Self& self) { return !self.get().manifest().state().empty(); })
      .def("tree", [](const Self& self) { return TreeOf(self.get().manifest()); })
      .def("unread_arrays", UnreadArraysOf)
      .def("unread_files", UnreadFilesOf)
      .def("load",
           [](const Self& self, const py::list& spans, const std::vector<std::string>& dtypes) {
             const std::vector<LoadTarget> targets = TargetsOf(spans, dtypes);
             Call([&, &checkpoint = self.get()](const stop_token& stop) {
               return checkpoint.Load(targets, {.control = {.stop = stop}});
             });
           })
      .def("fetch_update",
           [](const Self& self, const py::list& spans, const std::vector<std::string>& dtypes,
              const std::string& base_id) {
             const std::vector<LoadTarget> targets = TargetsOf(spans, dtypes);
             return Call([&, &checkpoint = self.get()](const stop_token& stop) {
               return checkpoint.FetchUpdate(targets, base_id, {.control = {.stop = stop}});
             });
           })
      .def("close", &Self::Close, py::call_guard<py::gil_scoped_release>());
}

py::dict Estimate(const HeldClient& self, const std::string& name,
                  const CheckpointBuilder& contents, const SaveOptions& options) {
  const v1::EstimateResponse estimate =
      Call([&](const stop_token& stop) -> StatusOr<v1::EstimateResponse> {
        TK_ASSIGN_OR_RETURN(const v1::Manifest manifest, contents.Describe());
        return self.get().Estimate(name, manifest, Stoppable(options, stop));
      });
  return py::dict("logical_bytes"_a = estimate.total().logical_bytes(),
                  "max_stored_bytes"_a = estimate.total().max_stored_bytes(),
                  "available_bytes"_a = estimate.available_bytes(),
                  "limited_by"_a = estimate.limited_by(),
                  "expected_seconds"_a = estimate.has_expected_seconds()
                                             ? std::optional(estimate.expected_seconds())
                                             : std::nullopt);
}

py::dict Save(const HeldClient& self, const std::string& name, const CheckpointBuilder& contents,
              const SaveOptions& options) {
  return ResultAsDict(Call([&](const stop_token& stop) -> StatusOr<SaveResult> {
    TK_ASSIGN_OR_RETURN(const MemorySource source, contents.Build());
    return self.get().Save(name, source, Stoppable(options, stop));
  }));
}

Held<Upload> Begin(const HeldClient& self, const std::string& name,
                   const CheckpointBuilder& contents, const SaveOptions& options) {
  return Held(Call([&](const stop_token& stop) -> StatusOr<std::unique_ptr<Upload>> {
    TK_ASSIGN_OR_RETURN(const v1::Manifest manifest, contents.Describe());
    TK_ASSIGN_OR_RETURN(Upload upload, self.get().Begin(name, manifest, Stoppable(options, stop)));
    return std::make_unique<Upload>(std::move(upload));
  }));
}

HeldClient NewClient(const std::string& server, double retry_seconds,
                     bool waits_for_first_contact) {
  CheckNotForked();
  ClientOptions options = {.server = server, .retry_for = MillisecondsOf(retry_seconds)};
  if (waits_for_first_contact) options.connect_for = options.retry_for;
  return Held(std::make_unique<Client>(options));
}

py::dict Copy(const HeldClient& self, const std::string& from, const std::string& to,
              const std::string& to_server, const SaveOptions& options) {
  return ResultAsDict(Call([&](const stop_token& stop) -> StatusOr<SaveResult> {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> source, self.get().Open(from, stop));
    if (to_server.empty()) return self.get().Copy(*source, to, Stoppable(options, stop));
    TK_ASSIGN_OR_RETURN(const Credentials credentials, CredentialsInFile("", to_server));
    return Client({.server = to_server, .credentials = credentials})
        .Copy(*source, to, Stoppable(options, stop));
  }));
}

std::optional<std::string> OutageOf(const HeldClient& self) {
  const Status outage = self.get().CheckNoOutage();
  return outage.ok() ? std::nullopt : std::optional(Printable(MessageOf(outage)));
}

void BindClient(py::module_& module) {
  py::class_<HeldClient> client(module, "Client");
  BindManagement(module, client);
  BindVirtualFolder(module, client);
  client.def(py::init(&NewClient))
      .def("outage", OutageOf)
      .def("copy", Copy)
      .def("estimate", Estimate)
      .def("save", Save)
      .def("begin", Begin)
      .def("join",
           [](const HeldClient& self, const std::string& id) {
             return Held(std::make_unique<Upload>(self.get().Join(id)));
           })
      .def("open",
           [](const HeldClient& self, const std::string& name) {
             return Held(Call([&](const stop_token& stop) { return self.get().Open(name, stop); }));
           })
      .def("open_part",
           [](const HeldClient& self, const std::string& name, uint32_t rank, uint32_t world_size,
              bool holds_lease) {
             return Held(Call([&](const stop_token& stop) {
               return self.get().OpenPart(name, {rank, world_size, holds_lease}, stop);
             }));
           })
      .def("push", PushPath, "path"_a, "name"_a, "options"_a, py::kw_only(), "source_order"_a = "",
           "source_dtypes"_a = py::list(), "opaque"_a = false)
      .def("pull", PullToPath, "name"_a, "path"_a, "options"_a = py::dict());
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  module.attr("VERSION") = TENSORKEEP_VERSION;
  py::set dtypes;
  py::set packed_dtypes;
  for (const DtypeInfo& info : AllDtypes())
    (info.unit_elements == 1 ? dtypes : packed_dtypes).add(info.name);
  module.attr("PACKED_DTYPES") = packed_dtypes;
  module.attr("DTYPES") = dtypes;
  module.def("format_size", [](uint64_t bytes) { return FormatSize(bytes); });
  module.def("copy_memory", CopyMemory, py::call_guard<py::gil_scoped_release>());
  module.def("hash_memory", [](const std::vector<std::pair<uintptr_t, size_t>>& ranges) {
    std::vector<Hash> hashes;
    {
      const py::gil_scoped_release unlocked;
      hashes = HashMemory(ranges);
    }
    py::list encoded;
    for (const Hash& hash : hashes) encoded.append(py::bytes(hash.Encode()));
    return encoded;
  });
  BindSaveOptions(module);
  py::class_<CheckpointBuilder>(module, "Contents").def(py::init(&BuilderOf));
  py::class_<Cancellation>(module, "Cancellation")
      .def(py::init())
      .def("__enter__", &Cancellation::Enter)
      .def("__exit__", [](const Cancellation&, const py::args&) { Cancellation::Exit(); })
      .def("cancel", &Cancellation::Cancel, py::call_guard<py::gil_scoped_release>());
  BindUpload(module);
  BindUpdate(module);
  BindCheckpoint(module);
  BindClient(module);
}

}  // namespace tensorkeep::python
