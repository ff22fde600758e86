// Converts between manifests and the plain tuples that tensorkeep/_native.pyi describes.
#pragma once

#include <optional>

#include <pybind11/pybind11.h>

#include "client/lib/builder.h"

namespace tensorkeep::python {

// The memory that `values` points to must outlive the builder and the source that it builds.
CheckpointBuilder BuilderOf(const pybind11::list& blobs, const pybind11::list& aliases,
                            const pybind11::list& shards, const pybind11::list& values,
                            const pybind11::object& tree);

// A `Span` tuple from Python: a name, the offset and shape of a box, an address and a size.
struct NamedSpan {
  explicit NamedSpan(const pybind11::handle& span);

  std::string name;
  std::optional<Box> box;
  MutableBytes bytes;
};

pybind11::list EntriesOf(const v1::Manifest& manifest);
pybind11::object TreeOf(const v1::Manifest& manifest);

}  // namespace tensorkeep::python
