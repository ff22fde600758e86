#include "client/python/files.h"

#include <pybind11/stl.h>

#include "client/formats/torch/torch.h"
#include "client/formats/uninterpreted.h"
#include "client/python/messages.h"
#include "client/transfer/file_source.h"
#include "client/transfer/files/unread.h"
#include "client/transfer/pull.h"
#include "client/transfer/virtual_folder.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::python {
namespace {

namespace py = pybind11;

// The warning points at the caller of the package's function.
void WarnCaller(const std::string& message) {
  if (PyErr_WarnEx(PyExc_UserWarning, Printable(message).c_str(), 2) != 0)
    throw py::error_already_set();
}

// Whether the file's format has a state tree, in which each uninterpreted object has a node.
bool HasPlaceholders(const v1::File& file) {
  namespace torch = formats::torch;
  const formats::Format* format = formats::FormatNamed(file.format());
  return format == &torch::kZip || format == &torch::kLegacy || format == &torch::kDistributed;
}

template <typename T>
T ValueOr(const py::dict& given, const char* key, T absent) {
  return given.contains(key) ? given[key].cast<T>() : std::move(absent);
}

OutputOptions OutputOptionsOf(const py::dict& given) {
  OutputOptions options = {.format = ValueOr<std::string>(given, "format", ""),
                           .only = ValueOr<std::vector<std::string>>(given, "only", {}),
                           .lossy = ValueOr(given, "lossy", false),
                           .strip_prefix = ValueOr<std::string>(given, "strip_prefix", ""),
                           .little_pickles = ValueOr(given, "little_pickles", false),
                           .order_is_asked = given.contains("byte_order"),
                           .as_model = ValueOr(given, "as_model", false) || given.contains("model"),
                           .model = ValueOr<std::string>(given, "model", "")};
  if (given.contains("cast")) options.cast = Unwrap(ParseDtype(given["cast"].cast<std::string>()));
  if (given.contains("max_shard_size")) {
    options.max_shard_bytes = Unwrap(ParseSize(given["max_shard_size"].cast<std::string>()));
    if (options.max_shard_bytes == 0) Check(Invalid("max_shard_size must be more than 0"));
  }
  const auto order = ValueOr<std::string>(given, "byte_order", "native");
  if (order == "source") options.order = v1::BYTE_ORDER_UNSPECIFIED;
  if (order == "little") options.order = v1::BYTE_ORDER_LITTLE;
  if (order == "big") options.order = v1::BYTE_ORDER_BIG;
  return options;
}

}  // namespace

py::dict PushPath(const Held<Client>& client, const std::string& path, const std::string& name,
                  const SaveOptions& options, const std::string& source_order,
                  const std::vector<std::string>& source_dtypes, bool opaque) {
  ScanOptions scan;
  scan.opaque = opaque;
  if (!source_order.empty())
    scan.source_order = source_order == "big" ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
  for (const std::string& rule : source_dtypes)
    scan.source_dtypes.push_back(Unwrap(formats::DtypeRule::Parse(rule)));

  std::unique_ptr<Source> source;
  const std::vector<std::string> unread =
      Call([&](const std::stop_token& /*stop*/) -> StatusOr<std::vector<std::string>> {
        TK_ASSIGN_OR_RETURN(source, OpenPath(path, scan));
        return FindUnreadWeights(*source);
      });
  // Warn before saving, since the caller may have turned warnings into exceptions.
  if (!unread.empty()) {
    WarnCaller(fmt::format("could not read {}; any weights there are stored as plain bytes",
                           JoinDescriptions(unread)));
  }
  return ResultAsDict(Call([&, &connected = client.get()](const std::stop_token& stop) {
    SaveOptions resuming = options;
    resuming.control.stop = stop;
    resuming.resume = true;
    return connected.Save(name, *source, resuming);
  }));
}

std::string PullToPath(const Held<Client>& client, const std::string& name, const std::string& path,
                       const py::dict& given) {
  OutputOptions options = OutputOptionsOf(given);
  const bool skips_damaged = ValueOr(given, "skip_damaged", false);
  Verification found;
  const PullResult pulled =
      Call([&, &connected = client.get()](const std::stop_token& stop) -> StatusOr<PullResult> {
        TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                            connected.Open(name, stop));
        if (skips_damaged) {
          TK_ASSIGN_OR_RETURN(found, connected.Verify(checkpoint->info(), {.stop = stop}));
          options.LeaveOut(found.damaged_blobs);
        }
        return Pull(*checkpoint, path, options, {.stop = stop});
      });
  for (const std::string& blob : found.damaged_blobs)
    WarnCaller("left out " + Quoted(blob) + ", which is damaged");
  for (const std::string& item : pulled.left_out) WarnCaller("left out " + item);
  for (const std::string& note : pulled.notes) WarnCaller(note);
  return pulled.path;
}

void BindVirtualFolder(py::module_& module, py::class_<HeldClient>& client) {
  using Self = Held<VirtualFolder>;
  py::class_<Self>(module, "VirtualFolder")
      .def("sizes",
           [](const Self& self) {
             py::dict sizes;
             for (const auto& [path, file] : self.get().files()) sizes[py::str(path)] = file.size();
             return sizes;
           })
      .def("read", [](const Self& self, const std::string& path, uint64_t offset, size_t size) {
        const OutputReader* file = Unwrap(self.get().Find(path));
        py::bytes data(nullptr, size);
        const MutableBytes into =
            std::as_writable_bytes(std::span(PyBytes_AsString(data.ptr()), size));
        Call([&](const std::stop_token& /*stop*/) { return file->ReadAt(offset, into); });
        return data;
      });
  client.def("open_folder", [](const HeldClient& self, const std::string& name,
                               const py::dict& given) {
    const OutputOptions options = OutputOptionsOf(given);
    return Held(Call([&](const std::stop_token& stop) -> StatusOr<std::unique_ptr<VirtualFolder>> {
      TK_ASSIGN_OR_RETURN(auto checkpoint, self.get().Open(name, stop));
      return VirtualFolder::Of(std::move(checkpoint), options);
    }));
  });
}

py::list UnreadArraysOf(const Held<Checkpoint>& checkpoint) {
  py::list things;
  for (const v1::File& file : checkpoint.get().manifest().files()) {
    for (const v1::Uninterpreted& thing : file.uninterpreted()) {
      if (formats::MayHoldArray(thing))
        things.append(
            py::make_tuple(thing.name(), DescribeWithFile(file, thing), HasPlaceholders(file)));
    }
  }
  return things;
}

std::vector<std::string> UnreadFilesOf(const Held<Checkpoint>& checkpoint) {
  if (checkpoint.get().manifest().files().empty()) return {};
  return Call([&source = checkpoint.get()](const std::stop_token& /*stop*/) {
    return FindUnreadFiles(source, formats::PushedFile::AllOf(source));
  });
}

}  // namespace tensorkeep::python
