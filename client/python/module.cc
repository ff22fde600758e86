// tensorkeep._native. Its types are in tensorkeep/_native.pyi.
#include <pybind11/stl.h>

#include "client/lib/client.h"
#include "client/python/calls.h"
#include "client/python/manifests.h"
#include "client/python/memory.h"
#include "client/transfer/file_source.h"
#include "client/transfer/pull.h"
#include "core/dtype.h"

namespace tensorkeep::python {
namespace {

namespace py = pybind11;
using py::literals::operator""_a;
using std::stop_token;

py::dict InfoAsDict(const v1::CheckpointInfo& info) {
  py::dict metrics;
  for (const v1::Metric& metric : info.metrics()) metrics[py::str(metric.name())] = metric.value();
  return py::dict("name"_a = info.name(), "id"_a = info.id(), "digest"_a = info.digest(),
                  "logical_bytes"_a = info.logical_bytes(), "stored_bytes"_a = info.stored_bytes(),
                  "nan_count"_a = info.nan_count(), "healthy"_a = info.healthy(),
                  "superseded"_a = info.superseded(),
                  "tags"_a = std::vector(info.tags().begin(), info.tags().end()),
                  "metrics"_a = metrics);
}

SaveOptions Stoppable(SaveOptions options, const stop_token& stop) {
  options.control.stop = stop;
  return options;
}

SaveOptions MakeSaveOptions(bool overwrite, bool abort_older, std::optional<bool> compress,
                            const std::map<std::string, std::string>& store_as, bool reuse,
                            std::map<std::string, double> metrics) {
  SaveOptions options = {.overwrite = overwrite,
                         .abort_older = abort_older,
                         .compress = compress,
                         .reuse = reuse,
                         .metrics = std::move(metrics)};
  for (const auto& [glob, dtype] : store_as)
    options.store_as.push_back({glob, Unwrap(ParseDtype(dtype))});
  return options;
}

void BindUpload(py::module_& module) {
  using Self = Held<Upload>;
  py::class_<Self>(module, "Upload")
      .def_property_readonly("id", [](const Self& self) { return self.get().id(); })
      .def("write",
           [](const Self& self, const CheckpointBuilder& contents, uint32_t writer,
              const SaveOptions& options) {
             Call([&, &upload = self.get()](const stop_token& stop) -> Status {
               TK_ASSIGN_OR_RETURN(const MemorySource source, contents.Build());
               return upload.Write(source, writer, Stoppable(options, stop)).status();
             });
           })
      .def("commit",
           [](const Self& self) {
             return InfoAsDict(Call(
                 [&upload = self.get()](const stop_token& stop) { return upload.Commit(stop); }));
           })
      .def("abort",
           [](const Self& self) {
             RunInterruptibly([&upload = self.get()](const stop_token& stop) {
               upload.Abort(stop).IgnoreError();
             });
           })
      .def("close", &Self::Close, py::call_guard<py::gil_scoped_release>());
}

void BindCheckpoint(py::module_& module) {
  using Self = Held<Checkpoint>;
  py::class_<Self>(module, "Checkpoint")
      .def("info", [](const Self& self) { return InfoAsDict(self.get().info()); })
      .def("entries", [](const Self& self) { return EntriesOf(self.get().manifest()); })
      .def("has_tree", [](const Self& self) { return !self.get().manifest().state().empty(); })
      .def("tree",
           [](const Self& self) { return TreeOf(self.get().manifest(), self.get().state()); })
      .def("load",
           [](const Self& self, const py::list& spans, const std::vector<std::string>& dtypes) {
             std::vector<LoadTarget> targets;
             for (const py::handle given : spans) {
               NamedSpan span(given);
               targets.push_back({std::move(span.name), span.bytes, std::move(span.box),
                                  Unwrap(ParseDtype(dtypes.at(targets.size())))});
             }
             Call([&, &checkpoint = self.get()](const stop_token& stop) {
               return checkpoint.Load(targets, {.control = {.stop = stop}});
             });
           })
      .def("close", &Self::Close, py::call_guard<py::gil_scoped_release>());
}

using HeldClient = Held<Client>;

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
                  "limited_by"_a = estimate.limited_by());
}

py::dict Save(const HeldClient& self, const std::string& name, const CheckpointBuilder& contents,
              const SaveOptions& options) {
  return InfoAsDict(Call([&](const stop_token& stop) -> StatusOr<SaveResult> {
                      TK_ASSIGN_OR_RETURN(const MemorySource source, contents.Build());
                      return self.get().Save(name, source, Stoppable(options, stop));
                    }).checkpoint);
}

Held<Upload> Begin(const HeldClient& self, const std::string& name,
                   const CheckpointBuilder& contents, const SaveOptions& options) {
  return Held(Call([&](const stop_token& stop) -> StatusOr<std::unique_ptr<Upload>> {
    TK_ASSIGN_OR_RETURN(const v1::Manifest manifest, contents.Describe());
    TK_ASSIGN_OR_RETURN(Upload upload, self.get().Begin(name, manifest, Stoppable(options, stop)));
    return std::make_unique<Upload>(std::move(upload));
  }));
}

py::dict Push(const HeldClient& self, const std::string& path, const std::string& name,
              const SaveOptions& options) {
  return InfoAsDict(Call([&](const stop_token& stop) -> StatusOr<SaveResult> {
                      TK_ASSIGN_OR_RETURN(const std::unique_ptr<Source> source, OpenPath(path));
                      return self.get().Save(name, *source, Stoppable(options, stop));
                    }).checkpoint);
}

std::string PullTo(const HeldClient& self, const std::string& name, const std::string& path) {
  return Call([&](const stop_token& stop) -> StatusOr<PullResult> {
           TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                               self.get().Open(name, stop));
           return Pull(*checkpoint, path, {}, {.stop = stop});
         })
      .path;
}

// For the short calls, which take no stop token of their own.
template <typename Method, typename... Arguments>
auto Manage(const HeldClient& self, Method method, const Arguments&... arguments) {
  return Call([&](const stop_token& stop) {
    return std::invoke(method, self.get().Until(stop), arguments...);
  });
}

py::list ListUploads(const HeldClient& self, const std::string& project) {
  py::list uploads;
  for (const v1::ListUploadsResponse& upload : Manage(self, &Client::ListUploads, project)) {
    uint64_t bytes = 0;
    for (const auto& writer : upload.writers()) bytes += writer.total_bytes();
    uploads.append(py::make_tuple(upload.name(), std::max(bytes, upload.reserved_bytes())));
  }
  return uploads;
}

void Retain(const HeldClient& self, const std::string& run, uint64_t last, uint64_t every,
            uint64_t best, const std::string& metric, bool higher_is_better) {
  v1::RetainRequest request;
  request.set_scope(run);
  v1::RetentionPolicy& policy = *request.mutable_policy();
  policy.set_last(last);
  policy.set_every(every);
  policy.set_best(best);
  policy.set_metric(metric);
  policy.set_higher_is_better(higher_is_better);
  Manage(self, &Client::Retain, request);
}

void BindClient(py::module_& module) {
  py::class_<HeldClient>(module, "Client")
      .def(py::init([](const std::string& server, double retry_seconds) {
        CheckNotForked();
        const std::chrono::milliseconds retry_for(static_cast<int64_t>(1000 * retry_seconds));
        return Held(
            std::make_unique<Client>(ClientOptions{.server = server, .retry_for = retry_for}));
      }))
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
      .def("push", Push)
      .def("pull", PullTo)
      .def("checkpoints",
           [](const HeldClient& self, const std::string& prefix) {
             py::list found;
             for (const v1::CheckpointInfo& info : Manage(self, &Client::List, prefix))
               found.append(InfoAsDict(info));
             return found;
           })
      .def("uploads", ListUploads)
      .def("retain", Retain)
      .def("rollback", [](const HeldClient& self,
                          const std::string& name) { Manage(self, &Client::Rollback, name); })
      .def("delete", [](const HeldClient& self, const std::string& name) {
        Manage(self, py::overload_cast<const std::string&>(&Client::Delete, py::const_), name);
      });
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
  module.def("copy_memory", CopyMemory, py::call_guard<py::gil_scoped_release>());
  py::class_<SaveOptions>(module, "SaveOptions")
      .def(py::init(&MakeSaveOptions), py::kw_only(), "overwrite"_a, "abort_older"_a, "compress"_a,
           "store_as"_a, "reuse"_a, "metrics"_a);
  py::class_<CheckpointBuilder>(module, "Contents").def(py::init(&BuilderOf));
  BindUpload(module);
  BindCheckpoint(module);
  BindClient(module);
}

}  // namespace tensorkeep::python
