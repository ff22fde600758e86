// Pushing and pulling files from Python. What the command line prints as notes becomes Python
// warnings.
#pragma once

#include <string>
#include <vector>

#include <pybind11/pybind11.h>

#include "client/lib/client.h"
#include "client/python/calls.h"

namespace tensorkeep::python {

// `source_order` is empty, "little" or "big". Each of `source_dtypes` is "[GLOB=]DTYPE".
pybind11::dict PushPath(const Held<Client>& client, const std::string& path,
                        const std::string& name, const SaveOptions& options,
                        const std::string& source_order,
                        const std::vector<std::string>& source_dtypes, bool opaque);

// Returns the path that was written. `given` has some of the keyword arguments of tensorkeep.pull.
std::string PullToPath(const Held<Client>& client, const std::string& name, const std::string& path,
                       const pybind11::dict& given);

// Adds the class VirtualFolder, and the client's method that opens one.
void BindVirtualFolder(pybind11::module_& module, pybind11::class_<HeldClient>& client);

// Returns a tuple for each array that pushed files list as uninterpreted: its name, its
// description, and whether the state has a placeholder for it.
pybind11::list UnreadArraysOf(const Held<Checkpoint>& checkpoint);

// Describes the pushed files that were not read and may hold weights.
std::vector<std::string> UnreadFilesOf(const Held<Checkpoint>& checkpoint);

}  // namespace tensorkeep::python
