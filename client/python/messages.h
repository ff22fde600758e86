// Converts between Python's plain values and the client's options and results. The types are in
// tensorkeep/_native.pyi.
#pragma once

#include <pybind11/pybind11.h>

#include "client/lib/client.h"

namespace tensorkeep::python {

// Returns the fields of a tensorkeep.Checkpoint.
pybind11::dict InfoAsDict(const v1::CheckpointInfo& info);
pybind11::dict MetricsAsDict(const google::protobuf::RepeatedPtrField<v1::Metric>& metrics);
pybind11::list RemovalsAsList(const v1::Removals& removed);
pybind11::dict ResultAsDict(const SaveResult& result);

// Infinity becomes a century.
std::chrono::milliseconds MillisecondsOf(double seconds);

// Converts a tensorkeep._history.Policy.
v1::RetentionPolicy PolicyOf(const pybind11::handle& policy);

// Adds the class SaveOptions to the module.
void BindSaveOptions(pybind11::module_& module);

}  // namespace tensorkeep::python
