#include "client/python/messages.h"

#include <pybind11/stl.h>

#include "client/lib/builder.h"
#include "client/lib/policy_text.h"
#include "client/python/calls.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::python {

namespace py = pybind11;
using py::literals::operator""_a;

namespace {

std::optional<std::string> UnlessEmpty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

SaveOptions MakeSaveOptions(bool overwrite, std::optional<bool> compress, std::optional<bool> delta,
                            std::string base, const std::map<std::string, std::string>& store_as,
                            bool reuse, std::map<std::string, double> metrics,
                            std::map<std::string, std::string> notes, uint32_t world_size) {
  SaveOptions options = {.overwrite = overwrite,
                         .compress = compress,
                         .delta = delta,
                         .reuse = reuse,
                         .base = std::move(base),
                         .metrics = std::move(metrics),
                         .notes = std::move(notes),
                         .world_size = world_size};
  for (const auto& [glob, dtype] : store_as)
    options.store_as.push_back({glob, Unwrap(ParseDtype(dtype))});
  return options;
}

// `terms` is a tensorkeep._history.Terms.
SaveOptions WithTerms(SaveOptions options, const py::handle& terms) {
  const auto text = [&](const char* name) { return terms.attr(name).cast<std::string>(); };
  const auto flag = [&](const char* name) { return terms.attr(name).cast<bool>(); };
  v1::Job& job = options.job.emplace();
  job.set_id(text("job_id"));
  job.set_conditional(flag("conditional"));
  if (!terms.attr("head").is_none()) job.set_head(text("head"));
  job.set_branch_from(text("branch_from"));
  job.set_must_advance(flag("must_advance"));
  if (flag("replace_own")) job.set_replace(v1::Job::REPLACE_OWN);
  if (flag("replace_any")) job.set_replace(v1::Job::REPLACE_ANY);
  job.set_replace_tag_holder(flag("replace_tag_holder"));
  if (!terms.attr("policy").is_none()) *job.mutable_policy() = PolicyOf(terms.attr("policy"));
  job.set_abort_dead(flag("abort_dead"));
  options.parent = text("parent");
  options.parent_id = text("parent_id");
  return options;
}

}  // namespace

std::chrono::milliseconds MillisecondsOf(double seconds) {
  constexpr double kCenturySeconds = 3.2e9;
  return std::chrono::milliseconds(static_cast<int64_t>(1000 * std::min(seconds, kCenturySeconds)));
}

py::dict MetricsAsDict(const google::protobuf::RepeatedPtrField<v1::Metric>& metrics) {
  py::dict values;
  for (const v1::Metric& metric : metrics) values[py::str(metric.name())] = metric.value();
  return values;
}

py::dict InfoAsDict(const v1::CheckpointInfo& info) {
  const v1::Origin& origin = info.origin();
  py::dict notes;
  for (const v1::Origin::Note& note : origin.notes()) notes[py::str(note.name())] = note.value();
  return py::dict(
      "name"_a = info.name(), "id"_a = info.id(), "digest"_a = info.digest(),
      "logical_bytes"_a = info.logical_bytes(), "stored_bytes"_a = info.stored_bytes(),
      "nan_count"_a = info.nan_count(), "healthy"_a = info.healthy(),
      "superseded"_a = info.superseded(),
      "tags"_a = std::vector(info.tags().begin(), info.tags().end()),
      "metrics"_a = MetricsAsDict(info.metrics()), "cursor"_a = info.cursor(),
      "committed_unix_ms"_a = info.committed_unix_ms(), "marked_bad"_a = info.marked_bad(),
      "damaged"_a = info.damaged(), "new_inf_in"_a = UnlessEmpty(info.new_inf_in()),
      "host"_a = UnlessEmpty(origin.host()), "user"_a = UnlessEmpty(origin.user()),
      "world_size"_a = origin.world_size() > 0 ? std::optional(origin.world_size()) : std::nullopt,
      "parent"_a = UnlessEmpty(origin.parent()), "parent_id"_a = UnlessEmpty(origin.parent_id()),
      "notes"_a = notes);
}

py::list RemovalsAsList(const v1::Removals& removed) {
  py::list list;
  for (const v1::Removal& removal : removed.checkpoints()) {
    list.append(py::dict("name"_a = removal.name(), "id"_a = removal.id(),
                         "tags"_a = std::vector(removal.tags().begin(), removal.tags().end()),
                         "reason"_a = removal.reason(),
                         "fate"_a = v1::Removal::Fate_Name(removal.fate()),
                         "name_taken"_a = removal.name_taken()));
  }
  return list;
}

py::dict ResultAsDict(const SaveResult& result) {
  const auto& overruling = result.overruling_policy;
  return py::dict("checkpoint"_a = InfoAsDict(result.checkpoint),
                  "removed"_a = RemovalsAsList(result.removed),
                  "superseded_count"_a = result.superseded_count,
                  "former_latest_id"_a = result.former_latest_id,
                  "overruling_policy"_a = overruling ? DescribePolicy(*overruling) : "");
}

v1::RetentionPolicy PolicyOf(const py::handle& policy) {
  v1::RetentionPolicy message;
  message.set_last(policy.attr("last").cast<uint64_t>());
  message.set_every(policy.attr("every").cast<uint64_t>());
  message.set_best(policy.attr("best").cast<uint64_t>());
  message.set_metric(policy.attr("metric").cast<std::string>());
  message.set_higher_is_better(policy.attr("higher_is_better").cast<bool>());
  return message;
}

void BindSaveOptions(py::module_& module) {
  py::class_<SaveOptions>(module, "SaveOptions")
      .def(py::init(&MakeSaveOptions), py::kw_only(), "overwrite"_a, "compress"_a, "delta"_a,
           "base"_a, "store_as"_a, "reuse"_a, "metrics"_a, "notes"_a, "world_size"_a)
      .def_readwrite("overwrite", &SaveOptions::overwrite)
      .def_readwrite("abort_older", &SaveOptions::abort_older)
      .def_readwrite("shards_from", &SaveOptions::shards_from)
      .def("with_terms", WithTerms)
      .def("with_previous", [](SaveOptions options, const CheckpointBuilder& contents) {
        options.previous = std::make_shared<MemorySource>(Unwrap(contents.Build()));
        return options;
      });
}

}  // namespace tensorkeep::python
