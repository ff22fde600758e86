#include "client/formats/torch/compose.h"

#include <algorithm>

#include <absl/container/flat_hash_map.h>

#include "client/formats/pickle/pickler.h"
#include "client/formats/torch/dtypes.h"
#include "client/formats/zip/writer.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::torch {
namespace {

// Whether the tag names a Python callable whose arguments are the node's children.
bool IsConstructor(std::string_view tag) {
  constexpr std::string_view kTags[] = {tags::kCounter, tags::kByteArray, tags::kComplex,
                                        tags::kSize, tags::kDevice};
  return std::ranges::find(kTags, tag) != std::end(kTags);
}

// safetensors counts single 4-bit floats, and PyTorch pairs.
std::pair<v1::Dtype, Dims> AsInTorch(const WantedTensor& tensor) {
  Dims shape = tensor.entry.shape;
  if (tensor.dtype != v1::DTYPE_FLOAT4_E2M1FN || shape.empty() || shape.back() % 2 != 0)
    return {tensor.dtype, shape};
  shape.back() /= 2;
  return {v1::DTYPE_FLOAT4_E2M1FN_X2, shape};
}

class Composer {
 public:
  explicit Composer(const Composition& composition)
      : composition_(composition), manifest_(composition.source.manifest()) {
    for (const WantedTensor& tensor : composition.tensors) {
      by_entry_[IdentityOf(tensor.entry)] = &tensor;
      if (ShowsBlobAsItIs(tensor.entry)) ++users_[tensor.entry.blob];
    }
  }

  Output Run() {
    WriteRoot();
    const auto record = [](std::string_view name) {
      return zip::Member{.name = fmt::format("archive/{}", name)};
    };
    zip::Writer writer;
    writer.Add(record("data.pkl"), pickler_.Finish());
    writer.Add(record("byteorder"), MarkerOf(composition_.order));
    for (size_t key = 0; key < storages_.size(); ++key) {
      zip::Member member = record(fmt::format("data/{}", key));
      member.size = storages_[key].size;
      writer.Add(member, [&](Output& output) { output.Add(storages_[key]); });
    }
    writer.Add(record("version"), "3\n");
    return writer.Finish();
  }

 private:
  const void* IdentityOf(const Entry& entry) const {
    if (entry.view != nullptr) return entry.view;
    return &BlobAt(manifest_, entry.blob);
  }

  // Returns the tensor that the node refers to. Null for a tensor that was left out, and for any
  // other node.
  const WantedTensor* TensorAt(const v1::StateNode& node) const {
    const void* identity = nullptr;
    if (node.has_view()) identity = &manifest_.views(static_cast<int>(node.view()));
    if (node.has_blob()) identity = &BlobAt(manifest_, node.blob());
    const auto found = by_entry_.find(identity);
    return found == by_entry_.end() ? nullptr : found->second;
  }

  bool ShowsBlobAsItIs(const Entry& entry) const {
    return entry.dtype == BlobAt(manifest_, entry.blob).dtype() &&
           (entry.view == nullptr || !(entry.view->conj() || entry.view->neg()));
  }

  void MarkLeaves(const State& state, std::vector<bool>& in_state) const {
    if (const WantedTensor* tensor = TensorAt(state.node()))
      in_state[tensor - composition_.tensors.data()] = true;
    for (const State& child : state.children()) MarkLeaves(child, in_state);
  }

  // Writes the state. Tensors that it does not refer to are added to a top-level dict, under their
  // names.
  void WriteRoot() {
    const std::optional<State>& state = composition_.state;
    std::vector<bool> in_state(composition_.tensors.size());
    if (state) MarkLeaves(*state, in_state);
    if (state && std::ranges::all_of(in_state, std::identity())) {
      Write(*state);
      return;
    }
    pickler_.Dict([&] {
      if (state && !state->node().has_map()) pickler_.String("state");
      if (state) state->node().has_map() ? WriteChildren(*state) : Write(*state);
      for (size_t i = 0; i < in_state.size(); ++i) {
        if (in_state[i]) continue;
        pickler_.String(composition_.tensors[i].name);
        WriteTensor(composition_.tensors[i]);
      }
    });
  }

  void WriteChildren(const State& state) {
    for (const State& child : state.children()) Write(child);
  }

  void Write(const State& state) {
    const v1::StateNode& node = state.node();
    const auto children = [&] { WriteChildren(state); };
    if (const WantedTensor* tensor = TensorAt(node)) return WriteTensor(*tensor);
    if (node.has_tagged()) return WriteTagged(state);
    if (node.has_bool_value()) return pickler_.Bool(node.bool_value());
    if (node.has_int_value()) return pickler_.Int(node.int_value());
    if (node.has_float_value()) return pickler_.Float(node.float_value());
    if (node.has_string_value()) return pickler_.String(node.string_value());
    if (node.has_bytes_value()) return pickler_.Binary(node.bytes_value());
    if (node.has_list()) return pickler_.List(children);
    if (node.has_tuple()) return pickler_.Tuple(children);
    if (node.has_map()) return pickler_.Dict(children);
    if (node.has_set()) return pickler_.Call("builtins.set", [&] { pickler_.List(children); });
    if (node.has_big_int_value() && CheckHoldsNode(node).ok())
      return pickler_.BigInt(node.big_int_value());
    pickler_.None();
  }

  // A tag that weights_only=True cannot load is written as its children alone. CheckHoldsNode
  // reports those.
  void WriteTagged(const State& state) {
    const std::string& tag = state.node().tagged().tag();
    const std::vector<State>& children = state.children();
    const v1::StateNode& first =
        children.empty() ? v1::StateNode::default_instance() : children[0].node();
    if (IsConstructor(tag)) return pickler_.Call(tag, [&] { WriteChildren(state); });
    if (tag == tags::kDtype && FindByName("torch." + first.string_value()) != nullptr)
      return pickler_.Global("torch." + first.string_value());
    if (const WantedTensor* tensor = TensorAt(first);
        tensor != nullptr && tag == tags::kParameter) {
      return pickler_.Call("torch._utils._rebuild_parameter", [&] {
        WriteTensor(*tensor);
        WriteGradient(*tensor);
      });
    }
    if (tag == tags::kOrderedDict && children.size() == 2 && first.has_map()) {
      pickler_.Call(tag, [] {});
      pickler_.SetItems([&] { WriteChildren(children[0]); });
      if (children[1].node().map() > 0) pickler_.SetState([&] { Write(children[1]); });
      return;
    }
    if (tag == tags::kUninterpreted && children.size() == 2)
      return children[1].node().map() > 0 ? Write(children[1]) : pickler_.None();
    // Write a frozenset as a tuple, which can still be a dict's key.
    if (tag == tags::kFrozenSet && first.has_set())
      return pickler_.Tuple([&] { WriteChildren(children[0]); });
    children.size() == 1 ? Write(children[0]) : pickler_.Tuple([&] { WriteChildren(state); });
  }

  // Writes the arguments requires_grad and backward_hooks.
  void WriteGradient(const WantedTensor& tensor) {
    const Entry& entry = tensor.entry;
    pickler_.Bool(entry.view != nullptr ? entry.view->requires_grad()
                                        : BlobAt(manifest_, entry.blob).requires_grad());
    pickler_.Call(tags::kOrderedDict, [] {});
  }

  // Whether the entry is written as a view of its whole blob. It is, unless it is the only user of
  // a larger blob, or changes the blob's dtype or values.
  bool KeepsItsBlob(const Entry& entry) const {
    return ShowsBlobAsItIs(entry) &&
           (users_.at(entry.blob) > 1 || entry.bytes >= BlobBytes(BlobAt(manifest_, entry.blob)));
  }

  size_t StorageKeyOf(const WantedTensor& tensor) {
    WantedTensor held = tensor;
    if (KeepsItsBlob(tensor.entry)) held.entry = EntryOf(manifest_, tensor.entry.blob);
    const auto [key, is_new] = keys_.try_emplace(IdentityOf(held.entry), storages_.size());
    if (is_new) storages_.push_back(held.Whole(composition_.order));
    return key->second;
  }

  void WriteTensor(const WantedTensor& tensor) {
    const std::pair<v1::Dtype, Dims> form = AsInTorch(tensor);
    const TorchDtype& dtype = *FindByDtype(form.first);
    const bool typed = !dtype.storage_class.empty();
    const bool is_strided =
        tensor.entry.view != nullptr && KeepsItsBlob(tensor.entry) && form.first == tensor.dtype;
    const size_t key = StorageKeyOf(tensor);
    pickler_.Call(
        typed ? "torch._utils._rebuild_tensor_v2" : "torch._utils._rebuild_tensor_v3", [&] {
          pickler_.Persistent([&] {
            pickler_.String("storage");
            pickler_.Global(typed ? fmt::format("torch.{}", dtype.storage_class)
                                  : "torch.storage.UntypedStorage");
            pickler_.String(std::to_string(key));
            // Always name the CPU, since the loading machine may lack the tensor's original device.
            pickler_.String("cpu");
            pickler_.Int(static_cast<int64_t>(storages_[key].size /
                                              (typed ? InfoOf(dtype.dtype).unit_bytes : 1)));
          });
          pickler_.Int(is_strided ? static_cast<int64_t>(tensor.entry.view->offset()) : 0);
          pickler_.Tuple(form.second);
          pickler_.Tuple(is_strided ? StridesOf(*tensor.entry.view) : RowMajorStrides(form.second));
          WriteGradient(tensor);
          if (!typed) pickler_.Global(fmt::format("torch.{}", dtype.name));
        });
  }

  const Composition& composition_;
  const v1::Manifest& manifest_;
  // Both maps are keyed by the address of a blob or a view in the manifest.
  absl::flat_hash_map<const void*, const WantedTensor*> by_entry_;
  absl::flat_hash_map<const void*, size_t> keys_;
  absl::flat_hash_map<uint32_t, int> users_;  // The number of tensors that use each blob.
  std::vector<Values> storages_;              // Indexed by storage key.
  pickle::Pickler pickler_;
};

}  // namespace

std::string_view MarkerOf(v1::ByteOrder order) {
  return order == v1::BYTE_ORDER_BIG ? "big" : "little";
}

Status CheckHolds(const WantedTensor& tensor, const v1::Blob& /*blob*/) {
  if (FindByDtype(AsInTorch(tensor).first) != nullptr) return OkStatus();
  return NoSuchDtype(tensor.dtype);
}

Status CheckHoldsNode(const v1::StateNode& node) {
  const std::string& tag = node.tagged().tag();
  if (node.big_int_value().size() > pickle::Pickler::kMaxBigIntBytes)
    return Invalid("weights_only=True loads no integer of that size");
  // An array is written as a tensor, and per-rank values as a list. An uninterpreted object is
  // reported with the file that it came from, not here.
  if (!node.has_tagged() || IsConstructor(tag) || tag == tags::kDtype || tag == tags::kParameter ||
      tag == tags::kOrderedDict || tag == tags::kArray || tag == tags::kPerRank ||
      tag == tags::kUninterpreted) {
    return OkStatus();
  }
  return Invalid("weights_only=True loads no {}", tag);
}

StatusOr<Output> Compose(const Composition& composition) { return Composer(composition).Run(); }

}  // namespace tensorkeep::formats::torch
