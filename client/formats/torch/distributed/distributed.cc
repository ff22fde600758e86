// A distributed checkpoint. Its metadata says which chunks each tensor has, and where each chunk
// and each other value lies: as a whole torch.save file, within a data file. A data file may
// instead end with one safetensors file that holds all of its chunks.
#include "client/formats/torch/distributed/distributed.h"

#include <map>

#include "client/formats/io/entry_reader.h"
#include "client/formats/remedy.h"
#include "client/formats/safetensors/chunks.h"
#include "client/formats/safetensors/safetensors.h"
#include "client/formats/torch/dtypes.h"
#include "client/formats/torch/records.h"
#include "client/formats/torch/source_order.h"
#include "client/formats/torch/state_reader.h"
#include "client/formats/torch/torch.h"
#include "core/base/limits.h"
#include "core/base/text.h"
#include "core/manifest/check.h"
#include "core/tensor/tiling.h"

namespace tensorkeep::formats::torch {
namespace {

using pickle::Value;

Dims DimsOrNone(const Value& value) {
  const std::optional<Dims> dims = value.AsDims();
  return dims ? ToDims(*dims) : Dims();
}

// The row-major, little-endian values of a chunk that was saved with other strides.
class StridedChunk final : public Input {
 public:
  explicit StridedChunk(Contents chunk)
      : Input(ListEntries(chunk.manifest)[0].bytes),
        source_(std::move(chunk.manifest), std::move(chunk.locations)),
        reader_(source_, ListEntries(source_.manifest())[0]) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    return reader_.Read(offset, into, kCanonicalOrder);
  }

 private:
  const InputSource source_;
  const EntryReader reader_;
};

// The nested state, restored from the paths into which PyTorch flattened it.
class NestedState {
 public:
  void Add(std::span<const Value* const> path, State leaf) {
    if (path.empty()) {
      leaf_ = std::move(leaf);
    } else if (const std::optional<uint64_t> index = path[0]->AsCount()) {
      by_index_[*index].Add(path.subspan(1), std::move(leaf));
    } else {
      const auto [inner, is_new] = by_key_.try_emplace(path[0]->text.substr(0, kMaxNameBytes));
      if (is_new) keys_.push_back(inner->first);
      inner->second.Add(path.subspan(1), std::move(leaf));
    }
  }

  State Build() const {
    if (leaf_) return *leaf_;
    std::vector<State> items;
    std::vector<std::pair<State, State>> entries;
    const bool is_list =
        by_key_.empty() && !by_index_.empty() && by_index_.rbegin()->first + 1 == by_index_.size();
    for (const auto& [index, inner] : by_index_) {
      if (is_list) {
        items.push_back(inner.Build());
      } else {
        entries.emplace_back(State::Int(static_cast<int64_t>(index)), inner.Build());
      }
    }
    for (const std::string& key : keys_)
      entries.emplace_back(State::String(key), by_key_.at(key).Build());
    return is_list ? State::List(std::move(items)) : State::Map(std::move(entries));
  }

 private:
  std::optional<State> leaf_;
  std::map<uint64_t, NestedState> by_index_;
  std::map<std::string, NestedState> by_key_;
  std::vector<std::string> keys_;  // The keys of `by_key_`, in insertion order.
};

class DistributedReader {
 public:
  DistributedReader(const ParseContext& context, Contents& contents, uint64_t most_chunks)
      : context_(context), contents_(contents), chunks_left_(most_chunks) {}

  Status Read(const Value& metadata) {
    if (!metadata.callee().ends_with(".Metadata"))
      return Invalid("it is not the metadata of a distributed checkpoint");
    const auto places = metadata.Attribute("storage_data").entries();
    for (size_t i = 0; i + 1 < places.size(); i += 2)
      places_[{places[i]->Attribute("fqn").text, DimsOrNone(places[i]->Attribute("offset"))}] =
          places[i + 1];
    std::map<std::string_view, const Value*> paths;
    const auto planned = metadata.Attribute("planner_data").entries();
    for (size_t i = 0; i + 1 < planned.size(); i += 2) paths[planned[i]->text] = planned[i + 1];

    NestedState state;
    const auto items = metadata.Attribute("state_dict_metadata").entries();
    for (size_t i = 0; i + 1 < items.size(); i += 2) {
      const std::string& name = items[i]->text;
      const bool is_tensor = items[i + 1]->callee().ends_with(".TensorStorageMetadata");
      StatusOr<State> leaf = is_tensor ? AddTensor(name, *items[i + 1]) : ReadOtherValue(name);
      if (!leaf.ok()) return Annotate(leaf.status(), Quoted(name));
      const auto path = paths.find(name);
      const auto steps = (path == paths.end() ? Value::None() : *path->second).elements();
      state.Add(steps.empty() || steps.size() > kMaxStateDepth ? items.subspan(i, 1) : steps,
                *std::move(leaf));
    }
    state.Build().StoreIn(contents_.manifest);
    TK_RETURN_IF_ERROR(table_.Finish(contents_));
    return CheckDefaultOrder(context_, contents_);
  }

 private:
  // Where the metadata says that a chunk or a value lies.
  struct Item {
    std::string path;
    InputPtr file;
    uint64_t start;
    uint64_t size;
  };

  StatusOr<Item> FindItem(const std::string& name, const Dims& offsets) {
    const auto found = places_.find({name, offsets});
    if (found == places_.end())
      return Invalid("the metadata places it, or a chunk of it, in no file");
    const Value& place = *found->second;
    if (!place.Attribute("transform_descriptors").elements().empty())
      return Suggest(Remedy::kStoreOpaque,
                     Invalid("it was saved through an extension, such as compression"));
    const std::string& path = place.Attribute("relative_path").text;
    const uint64_t start = place.Attribute("offset").AsCount().value_or(0);
    const uint64_t size = place.Attribute("length").AsCount().value_or(0);
    TK_ASSIGN_OR_RETURN(const InputPtr file, context_.open_data(path));
    TK_RETURN_IF_ERROR(Annotate(CheckRoom(*file, start, size, "an item"), Quoted(path)));
    // Items do not overlap, so this bounds the work that a short metadata file can ask for.
    claimed_[file.get()] += size;
    if (claimed_[file.get()] > file->size())
      return Invalid("the metadata places more in {} than that file holds", Quoted(path));
    return Item{path, file, start, size};
  }

  // Reads the torch.save file of a chunk or a value. Its storages go into `table`.
  StatusOr<State> ReadItem(const std::string& name, const Item& item, TensorTable& table) {
    const auto& [path, file, start, size] = item;
    const StatusOr<Records> records = Records::Read(PartOf(file, start, size));
    if (!records.ok())
      return Annotate(records.status(), fmt::format("{}, from byte {}", Quoted(path), start));
    const v1::ByteOrder order = ChooseOrder(records->order(), context_, contents_.file);
    const std::string prefix = fmt::format("{}/", items_read_++);
    const size_t first_storage = table.storages().size();
    TK_ASSIGN_OR_RETURN(const auto pickle, records->Unpickle("data.pkl"));
    TK_ASSIGN_OR_RETURN(const auto tensors, PickledTensors::Declare(*pickle, prefix, table));
    for (Storage& storage : std::span(table.storages()).subspan(first_storage)) {
      TK_RETURN_IF_ERROR(
          records->Locate("data/" + storage.key.substr(prefix.size()), order, storage));
      storage.place = {.data_file = path, .offset = start + storage.offset};
      if (!records->is_as_given()) storage.place.reset();
    }
    return StateReader(tensors, table, contents_, name).Read(*pickle);
  }

  StatusOr<State> ReadOtherValue(const std::string& name) {
    TK_ASSIGN_OR_RETURN(const Item item, FindItem(name, {}));
    return ReadItem(name, item, table_);
  }

  StatusOr<State> AddTensor(const std::string& name, const Value& described) {
    const Value& properties = described.Attribute("properties");
    const bool is_tuple = properties.state().Is(Value::Kind::kTuple);
    const TorchDtype* dtype =
        FindByName((is_tuple ? properties.state()[0] : properties.Attribute("dtype")).text);
    const std::optional<Dims> shape = described.Attribute("size").AsDims();
    if (dtype == nullptr || !shape)
      return Invalid("the metadata gives it no known dtype, or no size");
    v1::Blob blob = MakeBlob(name, dtype->dtype, *shape);
    blob.set_requires_grad(
        (is_tuple ? properties.state()[2] : properties.Attribute("requires_grad")).number != 0);
    TK_ASSIGN_OR_RETURN(const uint32_t index, contents_.AddBlob(std::move(blob)));

    const auto chunks = described.Attribute("chunks").elements();
    if (chunks.size() > chunks_left_)
      return Invalid(
          "the metadata expands past the limit for one of its size: tensors share their chunks");
    chunks_left_ -= chunks.size();
    for (const Value* chunk : chunks) {
      const Box box = {DimsOrNone(chunk->Attribute("offsets")),
                       DimsOrNone(chunk->Attribute("sizes"))};
      TK_RETURN_IF_ERROR(UnitsOf(BlobAt(contents_.manifest, index), box).status());
      if (box.count() > 0) TK_RETURN_IF_ERROR(AddChunk(name, index, box));
    }
    const std::vector<BlobLocation::Extent>& extents = contents_.locations[index].extents;
    if (Product(*shape) > 0)
      TK_RETURN_IF_ERROR(
          CheckTiling(*shape, extents.size(), [&](size_t i) { return extents[i].units; }));
    return State::Blob(index);
  }

  // For such a chunk, the item's `start` is that of the safetensors file, and its `size` that of
  // the chunk's values.
  Status AddSafetensorsChunk(const std::string& name, uint32_t blob, const Box& box,
                             const Item& item) {
    const auto [known, is_new] = safetensors_.try_emplace(item.file.get());
    auto& [start, chunks] = known->second;
    if (is_new) {
      start = item.start;
      Contents checked = {.input = PartOf(item.file, start, item.file->size() - start)};
      TK_RETURN_IF_ERROR(safetensors::kFormat.parse(context_, checked));
      TK_ASSIGN_OR_RETURN(chunks, safetensors::ReadChunks(*checked.input));
    }
    const auto found = chunks.find(name);
    if (start != item.start || found == chunks.end() || found->second.box != box ||
        found->second.dtype != BlobAt(contents_.manifest, blob).dtype()) {
      return Invalid("it lacks the chunk {} that the metadata describes", box.ToString());
    }
    safetensors::Chunk chunk = found->second;
    chunk.offset += start;
    safetensors::AddChunk(chunk, item.file, item.path, blob, contents_);
    return OkStatus();
  }

  Status AddChunk(const std::string& name, uint32_t blob, const Box& box) {
    TK_ASSIGN_OR_RETURN(const Item item, FindItem(name, box.offset));
    TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*item.file, item.start, 16));
    if (!head.starts_with(zip::kLocalMagic) && safetensors::kFormat.recognize(head))
      return Annotate(AddSafetensorsChunk(name, blob, box, item), Quoted(item.path));

    TensorTable table;
    TK_RETURN_IF_ERROR(ReadItem(name, item, table).status());
    Contents chunk;
    TK_RETURN_IF_ERROR(table.Finish(chunk));
    TK_RETURN_IF_ERROR(CheckManifest(chunk.manifest));
    const std::vector<Entry> entries = ListEntries(chunk.manifest);
    if (entries.size() != 1 || entries[0].shape != box.shape ||
        entries[0].dtype != BlobAt(contents_.manifest, blob).dtype()) {
      return Invalid("its chunk {} is not the tensor that the metadata describes", box.ToString());
    }

    std::vector<BlobLocation::Extent>& extents = contents_.locations[blob].extents;
    if (entries[0].view != nullptr) {
      // A strided chunk is stored with all its values written out, so refuse one that expands.
      // PyTorch copies an expanded tensor before saving it.
      if (entries[0].bytes > BlobBytes(BlobAt(chunk.manifest, entries[0].blob)))
        return Invalid("its chunk {} has more values than its storage", box.ToString());
      extents.push_back(
          {std::make_shared<StridedChunk>(std::move(chunk)), 0, kCanonicalOrder, box});
      return OkStatus();
    }
    extents.emplace_back(chunk.locations[entries[0].blob].extents[0]).units = box;
    for (Placement& placement : chunk.placements) {
      if (placement.range.blob() != entries[0].blob) continue;
      placement.range.set_blob(blob);
      placement.range.mutable_box()->mutable_offset()->Add(box.offset.begin(), box.offset.end());
      placement.range.mutable_box()->mutable_shape()->Add(box.shape.begin(), box.shape.end());
      contents_.placements.push_back(std::move(placement));
    }
    return OkStatus();
  }

  const ParseContext& context_;
  Contents& contents_;
  // Limits the number of chunks. `claimed_` cannot, since an empty chunk takes no room in any file.
  uint64_t chunks_left_;
  // Each item's storage record, by its name and its chunk's offsets.
  std::map<std::pair<std::string_view, Dims>, const Value*> places_;
  std::map<const Input*, uint64_t> claimed_;
  // For each data file that ends with a safetensors file, where that begins and what it holds.
  std::map<const Input*, std::pair<uint64_t, safetensors::Chunks>> safetensors_;
  uint64_t items_read_ = 0;
  // Holds the tensors that are nested in values other than tensors.
  TensorTable table_;
};

Status ParseDistributed(const ParseContext& context, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const auto metadata, ReadDistributedMetadata(contents.input));
  return DistributedReader(context, contents, 16 * metadata->values.size()).Read(*metadata->root);
}

// The metadata is not worth comparing, since each save gives it a new id. Uninterpreted values lie
// in the data files.
StatusOr<Leftovers> FindNoLeftovers(const PushedFilePtr& /*pushed*/) { return Leftovers(); }

}  // namespace

StatusOr<std::unique_ptr<const pickle::Pickle>> ReadDistributedMetadata(const InputPtr& file) {
  TK_ASSIGN_OR_RETURN(const std::string head, ReadUpTo(*file, 0, zip::kLocalMagic.size()));
  if (head == zip::kLocalMagic) {
    TK_ASSIGN_OR_RETURN(const Records records, Records::Read(file));
    return records.Unpickle("data.pkl");
  }
  Reader reader(*file, "the pickle");
  return pickle::Unpickle(reader);
}

const Format kDistributed = {
    .name = "torch-dcp", .parse = ParseDistributed, .find_leftovers = FindNoLeftovers};

}  // namespace tensorkeep::formats::torch
