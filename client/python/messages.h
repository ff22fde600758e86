// Between Python's plain values and the client's options and answers. The types are in
// tensorkeep/_native.pyi.
#pragma once

#include <pybind11/pybind11.h>

#include "client/lib/client.h"

namespace tensorkeep::python {

// The fields of tensorkeep.Checkpoint.
pybind11::dict InfoAsDict(const v1::CheckpointInfo& info);
pybind11::list RemovalsAsList(const v1::Removals& removed);
pybind11::dict ResultAsDict(const SaveResult& result);

// From the fields of a tensorkeep._history.Policy.
v1::RetentionPolicy PolicyOf(const pybind11::handle& policy);

// Adds the class SaveOptions.
void BindSaveOptions(pybind11::module_& module);

}  // namespace tensorkeep::python
