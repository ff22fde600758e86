#include "client/python/manifests.h"

#include <absl/container/flat_hash_map.h>

#include "client/python/calls.h"
#include "client/python/memory.h"
#include "core/manifest/view.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::python {
namespace {

namespace py = pybind11;

// The state tree's leaf for each blob and view, by name.
using Leaves = absl::flat_hash_map<std::string, State>;

Dims DimsOf(const py::handle& numbers) {
  Dims dims;
  for (const py::handle number : numbers) dims.push_back(number.cast<uint64_t>());
  return dims;
}

py::tuple TupleOf(DimsView dims) {
  py::tuple numbers(dims.size());
  for (size_t d = 0; d < dims.size(); ++d) numbers[d] = dims[d];
  return numbers;
}

py::tuple Fields(const py::handle& record) { return py::reinterpret_borrow<py::tuple>(record); }

State IntegerOf(const py::handle& number) {
  int overflow = 0;
  const int64_t small = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow == 0) return State::Int(small);
  const auto size = number.attr("bit_length")().cast<size_t>() / 8 + 1;
  return State::BigInt(
      number.attr("to_bytes")(size, "little", py::arg("signed") = true).cast<std::string>());
}

State StateOf(const py::handle& node, const Leaves& leaves) {
  if (node.is_none()) return {};
  if (py::isinstance<py::str>(node)) return State::String(node.cast<std::string>());
  if (py::isinstance<py::bool_>(node)) return State::Bool(node.cast<bool>());
  if (py::isinstance<py::int_>(node)) return IntegerOf(node);
  if (py::isinstance<py::float_>(node)) return State::Float(node.cast<double>());
  if (py::isinstance<py::bytes>(node)) return State::Binary(node.cast<std::string>());

  const py::tuple branch = Fields(node);
  const auto kind = branch[0].cast<std::string>();
  if (kind == "tensor") return leaves.at(branch[1].cast<std::string>());
  std::vector<State> children;
  children.reserve(py::len(branch[1]));
  for (const py::handle child : branch[1]) children.push_back(StateOf(child, leaves));
  if (kind == "list") return State::List(std::move(children));
  if (kind == "tuple") return State::Tuple(std::move(children));
  if (kind == "set") return State::Set(std::move(children));
  if (kind != "map") return State::Tagged(kind, std::move(children));
  std::vector<std::pair<State, State>> entries;
  entries.reserve(children.size() / 2);
  for (size_t i = 0; i + 1 < children.size(); i += 2)
    entries.emplace_back(std::move(children[i]), std::move(children[i + 1]));
  return State::Map(std::move(entries));
}

std::string_view KindOf(const v1::StateNode& container) {
  if (container.has_list()) return "list";
  if (container.has_tuple()) return "tuple";
  if (container.has_set()) return "set";
  if (container.has_map()) return "map";
  return container.tagged().tag();
}

// Makes one Python object for each distinct value, since most of a large state's are equal.
template <typename Value>
class SharedObjects {
 public:
  explicit SharedObjects(py::object (*make)(const Value&)) : make_(make) {}

  py::object Of(const Value& value) {
    py::object& object = objects_[value];
    if (!object) object = make_(value);
    return object;
  }

 private:
  py::object (*make_)(const Value&);
  absl::flat_hash_map<Value, py::object> objects_;
};

// Converts a checked manifest's list of state nodes.
class TreeBuilder {
 public:
  explicit TreeBuilder(const v1::Manifest& manifest) : manifest_(manifest) {}

  // Returns the next node with all of its descendants.
  py::object Next() {
    const v1::StateNode& node = manifest_.state(position_++);
    if (node.value_case() == v1::StateNode::VALUE_NOT_SET) return py::none();
    if (node.has_bool_value()) return py::bool_(node.bool_value());
    if (node.has_int_value()) return py::int_(node.int_value());
    if (node.has_float_value()) return py::float_(node.float_value());
    if (node.has_string_value()) return py::str(node.string_value());
    if (node.has_bytes_value()) return py::bytes(node.bytes_value());
    if (node.has_blob()) return py::make_tuple(tensor_, BlobAt(manifest_, node.blob()).name());
    if (node.has_view())
      return py::make_tuple(tensor_, manifest_.views(static_cast<int>(node.view())).name());
    if (node.has_big_int_value()) {
      return py::int_().attr("from_bytes")(py::bytes(node.big_int_value()), "little",
                                           py::arg("signed") = true);
    }
    py::list children;
    for (uint64_t i = ChildCount(node); i > 0; --i) children.append(Next());
    return py::make_tuple(KindOf(node), children);
  }

 private:
  const v1::Manifest& manifest_;
  const py::str tensor_{"tensor"};
  int position_ = 0;
};

}  // namespace

NamedSpan::NamedSpan(const py::handle& span) {
  const py::tuple fields = Fields(span);
  name = fields[0].cast<std::string>();
  if (!fields[1].is_none()) box = {DimsOf(fields[1]), DimsOf(fields[2])};
  bytes = MemoryAt(fields[3].cast<uintptr_t>(), fields[4].cast<size_t>());
}

CheckpointBuilder BuilderOf(const py::list& blobs, const py::list& aliases, const py::list& shards,
                            const py::list& values, const py::object& tree) {
  CheckpointBuilder builder;
  Leaves leaves;
  leaves.reserve(blobs.size() + aliases.size());
  const auto index_of = [&](const std::string& name) { return leaves.at(name).node().blob(); };
  for (const py::handle described : blobs) {
    const py::tuple fields = Fields(described);
    const auto name = fields[0].cast<std::string>();
    const v1::Dtype dtype = Unwrap(ParseDtype(fields[1].cast<std::string_view>()));
    const Dims shape = DimsOf(fields[2]);
    const uint32_t index =
        builder.AddTensor(name, dtype, dtype == v1::DTYPE_OPAQUE ? Dims() : shape);
    v1::Blob& blob = builder.blob(index);
    if (dtype == v1::DTYPE_OPAQUE) blob.set_size(shape.at(0));
    blob.set_device(fields[3].cast<std::string>());
    blob.set_requires_grad(fields[4].cast<bool>());
    blob.set_is_buffer(fields[5].cast<bool>());
    blob.set_type_name(fields[6].cast<std::string>());
    leaves.emplace(name, State::Blob(index));
  }
  for (const py::handle alias : aliases) {
    const auto [name, of] = alias.cast<std::pair<std::string, std::string>>();
    leaves.emplace(name, State::View(builder.AddAlias(name, index_of(of))));
  }
  for (const py::handle shard : shards) {
    const py::tuple fields = Fields(shard);
    builder.AddShard(index_of(fields[0].cast<std::string>()),
                     {DimsOf(fields[1]), DimsOf(fields[2])}, fields[3].cast<uint32_t>());
  }
  for (const py::handle held : values) {
    NamedSpan span(held);
    builder.AddValues(index_of(span.name), std::move(span.box), span.bytes);
  }
  builder.SetState(StateOf(tree, leaves));
  return builder;
}

py::list EntriesOf(const v1::Manifest& manifest) {
  py::list entries;
  SharedObjects<std::string_view> texts(
      [](const std::string_view& text) -> py::object { return py::str(text); });
  SharedObjects<Dims> shapes([](const Dims& shape) -> py::object { return TupleOf(shape); });
  for (const Entry& entry : ListEntries(manifest)) {
    const v1::Blob& blob = BlobAt(manifest, entry.blob);
    const v1::View* view = entry.view;
    const bool is_alias =
        view != nullptr && blob.role() == v1::BLOB_ROLE_UNSPECIFIED && IsAlias(*view, blob);
    const py::str name(entry.name);
    entries.append(
        py::make_tuple(name, texts.Of(InfoOf(entry.dtype).name), shapes.Of(entry.shape),
                       entry.bytes, view != nullptr ? view->requires_grad() : blob.requires_grad(),
                       view != nullptr && !is_alias ? view->is_buffer() : blob.is_buffer(),
                       texts.Of(blob.device()), texts.Of(blob.type_name()),
                       is_alias ? py::str(blob.name()) : name));
  }
  return entries;
}

py::object TreeOf(const v1::Manifest& manifest) {
  return manifest.state().empty() ? py::none() : TreeBuilder(manifest).Next();
}

}  // namespace tensorkeep::python
