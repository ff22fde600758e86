#include "client/python/manage.h"

#include <pybind11/stl.h>

#include "client/python/messages.h"
#include "core/wire/features.h"

namespace tensorkeep::python {

namespace {

namespace py = pybind11;
using py::literals::operator""_a;

py::list InfosAsList(const auto& infos) {
  py::list list;
  for (const v1::CheckpointInfo& info : infos) list.append(InfoAsDict(info));
  return list;
}

py::list List(const HeldClient& self, const std::string& prefix, bool deleted) {
  return InfosAsList(
      CallInterruptibly(self, deleted ? &Client::ListDeleted : &Client::List, prefix));
}

py::list ListMetrics(const HeldClient& self, const std::string& run) {
  py::list list;
  for (const v1::MetricPoint& point : CallInterruptibly(self, &Client::ListMetrics, run)) {
    list.append(py::dict("step"_a = point.step(), "metrics"_a = MetricsAsDict(point.metrics()),
                         "id"_a = point.id(),
                         "tags"_a = std::vector(point.tags().begin(), point.tags().end()),
                         "superseded"_a = point.superseded(), "removed"_a = point.removed()));
  }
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

py::list Delete(const HeldClient& self, const std::string& name, bool rotation, bool whole_run,
                bool purge, bool only_deleted, bool dry_run) {
  v1::DeleteRequest request;
  request.set_name(name);
  request.set_rotation(rotation);
  request.set_whole_run(whole_run);
  request.set_purge(purge);
  request.set_only_deleted(only_deleted);
  request.set_dry_run(dry_run);
  const auto method = py::overload_cast<v1::DeleteRequest>(&Client::Delete, py::const_);
  return RemovalsAsList(CallInterruptibly(self, method, request).removed());
}

py::tuple Undelete(const HeldClient& self, const std::string& name, bool whole_run,
                   bool overwrite) {
  v1::UndeleteRequest request;
  request.set_name(name);
  request.set_whole_run(whole_run);
  request.set_overwrite(overwrite);
  const auto method = py::overload_cast<v1::UndeleteRequest>(&Client::Undelete, py::const_);
  const v1::UndeleteResponse response = CallInterruptibly(self, method, request);
  return py::make_tuple(InfosAsList(response.checkpoints()),
                        std::vector(response.tags_left().begin(), response.tags_left().end()),
                        RemovalsAsList(response.removed()));
}

py::tuple Label(const HeldClient& self, const std::string& name,
                const std::vector<std::string>& add_tags,
                const std::vector<std::string>& remove_tags, std::optional<bool> marked_bad,
                const std::map<std::string, double>& metrics) {
  v1::LabelRequest request;
  request.set_name(name);
  request.mutable_add_tags()->Assign(add_tags.begin(), add_tags.end());
  request.mutable_remove_tags()->Assign(remove_tags.begin(), remove_tags.end());
  if (marked_bad) request.set_marked_bad(*marked_bad);
  for (const auto& [metric_name, value] : metrics) {
    v1::Metric& metric = *request.add_metrics();
    metric.set_name(metric_name);
    metric.set_value(value);
  }
  const v1::LabelResponse response = CallInterruptibly(self, &Client::Label, request);
  return py::make_tuple(InfoAsDict(response.checkpoint()), RemovalsAsList(response.removed()));
}

Held<Watcher> Watch(const HeldClient& self, const std::string& run, const std::string& after,
                    bool existing) {
  return Held(CallInterruptibly(self, &Client::Watch, run, WatchOptions{after, existing}));
}

py::object NextOf(const Held<Watcher>& self, std::optional<double> timeout_seconds) {
  std::optional<std::chrono::milliseconds> timeout;
  if (timeout_seconds) timeout = MillisecondsOf(*timeout_seconds);
  const std::optional<v1::WatchResponse> next =
      Call([&, &watcher = self.get()](const std::stop_token& stop) {
        return watcher.Next(timeout, stop);
      });
  if (!next) return py::none();
  return py::make_tuple(InfoAsDict(next->checkpoint()), next->missed_count(),
                        std::vector(next->missed().begin(), next->missed().end()));
}

}  // namespace

void BindManagement(py::module_& module, py::class_<HeldClient>& client) {
  py::class_<Held<Watcher>>(module, "Watcher")
      .def("next", NextOf)
      .def("close", &Held<Watcher>::Close, py::call_guard<py::gil_scoped_release>());
  client.def("checkpoints", List, "prefix"_a, py::kw_only(), "deleted"_a = false)
      .def("metrics", ListMetrics)
      .def("keeps_history",
           [](const HeldClient& self) {
             return CallInterruptibly(self, &Client::Supports, kHistoryFeature);
           })
      .def("resume_point", ResumePoint)
      .def("tensors_with_nan", TensorsWithNan)
      .def("retain", Retain)
      .def("rollback", Rollback)
      .def("watch", Watch)
      .def("label", Label, "name"_a, py::kw_only(), "add_tags"_a = py::list(),
           "remove_tags"_a = py::list(), "marked_bad"_a = py::none(), "metrics"_a = py::dict())
      .def("delete", Delete, "name"_a, py::kw_only(), "rotation"_a = false, "whole_run"_a = false,
           "purge"_a = false, "only_deleted"_a = false, "dry_run"_a = false)
      .def("undelete", Undelete, "name"_a, py::kw_only(), "whole_run"_a, "overwrite"_a);
}

}  // namespace tensorkeep::python
