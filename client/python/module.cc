// tensorkeep._native. Its types are in tensorkeep/_native.pyi.
#include <pybind11/stl.h>

#include "client/lib/client.h"
#include "client/python/calls.h"
#include "client/python/files.h"
#include "client/python/manifests.h"
#include "client/python/memory.h"
#include "client/python/messages.h"
#include "core/tensor/dtype.h"
#include "core/wire/features.h"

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
             std::vector<LoadTarget> targets;
             targets.reserve(spans.size());
             for (const py::handle given : spans) {
               NamedSpan span(given);
               const std::string& dtype = dtypes.at(targets.size());
               targets.push_back(
                   {std::move(span.name), span.bytes, std::move(span.box),
                    dtype.empty() ? v1::DTYPE_UNSPECIFIED : Unwrap(ParseDtype(dtype))});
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

// Calls a Client method that takes no stop token of its own, so that Ctrl-C can still cancel it.
template <typename Method, typename... Arguments>
auto CallInterruptibly(const HeldClient& self, Method method, const Arguments&... arguments) {
  return Call([&](const stop_token& stop) {
    return std::invoke(method, self.get().Until(stop), arguments...);
  });
}

py::list InfosAsList(const auto& infos) {
  py::list list;
  for (const v1::CheckpointInfo& info : infos) list.append(InfoAsDict(info));
  return list;
}

py::tuple ResumePoint(const HeldClient& self, const std::string& name) {
  const v1::GetResumePointResponse point = CallInterruptibly(self, &Client::GetResumePoint, name);
  const py::object chosen =
      point.has_checkpoint() ? py::object(InfoAsDict(point.checkpoint())) : py::none();
  return py::make_tuple(chosen, point.head(), InfosAsList(point.passed_over()));
}

std::vector<std::string> TensorsWithNan(const HeldClient& self, const std::string& id) {
  v1::CheckpointInfo info;
  info.set_id(id);
  std::vector<std::string> names;
  for (const v1::BlobStats& blob : CallInterruptibly(self, &Client::FindNonFinite, info)) {
    if (blob.nan_count() > 0) names.push_back(blob.name());
  }
  return names;
}

void Retain(const HeldClient& self, const std::string& run, const py::handle& policy) {
  v1::RetainRequest request;
  request.set_scope(run);
  *request.mutable_policy() = PolicyOf(policy);
  CallInterruptibly(self, &Client::Retain, request);
}

py::tuple Rollback(const HeldClient& self, const std::string& name, const std::string& job_id) {
  const v1::RollbackResponse response = CallInterruptibly(self, &Client::Rollback, name, job_id);
  return py::make_tuple(response.head(), RemovalsAsList(response.removed()));
}

py::list Delete(const HeldClient& self, const std::string& name, bool rotation) {
  v1::DeleteRequest request;
  request.set_name(name);
  request.set_rotation(rotation);
  const auto method = py::overload_cast<v1::DeleteRequest>(&Client::Delete, py::const_);
  return RemovalsAsList(CallInterruptibly(self, method, request).removed());
}

py::list Retag(const HeldClient& self, const std::string& name, const std::vector<std::string>& add,
               const std::vector<std::string>& remove) {
  v1::LabelRequest request;
  request.set_name(name);
  request.mutable_add_tags()->Assign(add.begin(), add.end());
  request.mutable_remove_tags()->Assign(remove.begin(), remove.end());
  return RemovalsAsList(CallInterruptibly(self, &Client::Label, request).removed());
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
      .def("open_part",
           [](const HeldClient& self, const std::string& name, uint32_t rank, uint32_t world_size,
              bool holds_lease) {
             return Held(Call([&](const stop_token& stop) {
               return self.get().OpenPart(name, {rank, world_size, holds_lease}, stop);
             }));
           })
      .def("push", PushPath, "path"_a, "name"_a, "options"_a, py::kw_only(), "source_order"_a = "",
           "source_dtypes"_a = py::list())
      .def("pull", PullToPath)
      .def("checkpoints",
           [](const HeldClient& self, const std::string& prefix) {
             return InfosAsList(CallInterruptibly(self, &Client::List, prefix));
           })
      .def("keeps_history",
           [](const HeldClient& self) {
             return CallInterruptibly(self, &Client::Supports, kHistoryFeature);
           })
      .def("resume_point", ResumePoint)
      .def("tensors_with_nan", TensorsWithNan)
      .def("retain", Retain)
      .def("rollback", Rollback)
      .def("retag", Retag, "name"_a, py::kw_only(), "add"_a, "remove"_a)
      .def("delete", Delete, "name"_a, py::kw_only(), "rotation"_a);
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
  BindUpload(module);
  BindCheckpoint(module);
  BindClient(module);
}

}  // namespace tensorkeep::python
