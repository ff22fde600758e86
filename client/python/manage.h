// The client's calls that move no tensors: listing, labelling, deleting and watching.
#pragma once

#include <pybind11/pybind11.h>

#include "client/python/calls.h"

namespace tensorkeep::python {

// Adds those methods to the class Client, and the class Watcher to the module.
void BindManagement(pybind11::module_& module, pybind11::class_<HeldClient>& client);

}  // namespace tensorkeep::python
