// The legacy stream. Its values are meant to be little-endian on every host, but a big-endian host
// converts by element size alone: so the parts of a complex64
// change places, untyped storages stay big-endian, and complex128 is not written at all.
#include <algorithm>

#include "client/formats/pickle/opcodes.h"
#include "client/formats/remedy.h"
#include "client/formats/torch/state_reader.h"
#include "client/formats/torch/torch.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

constexpr std::string_view kLegacyMagic = "\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19";
constexpr uint64_t kCountBytes = 8;

bool RecognizeLegacy(std::string_view head) {
  if (!head.starts_with('\x80')) return StartsLike(head, "L119547037146038801333356L");
  // PROTO, from protocol 4 a FRAME, and then LONG1 of ten bytes.
  const size_t start = head.size() > 2 && head[2] == '\x95' ? 11 : 2;
  return head.size() <= start ||
         StartsLike(head.substr(start), "\x8A\x0A" + std::string(kLegacyMagic));
}

struct LegacyStream {
  TensorTable table;
  // The storages in the file's order. In the file, each is preceded by its element count.
  std::vector<const Storage*> storages;
  // The offset at which the pickle of system information ends. That pickle states the host's byte
  // order.
  uint64_t system_end = 0;
  bool has_big_counts = false;
};

Status LocateStorages(Reader& reader, const pickle::Value& keys, const Contents& contents,
                      LegacyStream& stream) {
  const bool big_host = contents.file.byte_order() == v1::BYTE_ORDER_BIG;
  for (const pickle::Value* key : keys.elements()) {
    Storage* storage = stream.table.Find(key->text);
    if (storage == nullptr || storage->input != nullptr)
      return Invalid("it lists the storage {} twice, or without using it", Quoted(key->text));
    const bool untyped = storage->dtype == v1::DTYPE_UNSPECIFIED;
    const uint64_t expected = storage->count();
    // Until 1.2, a big-endian host wrote the count in its own order.
    const uint64_t count = reader.Number(kCountBytes);
    TK_RETURN_IF_ERROR(reader.status());
    if (count != expected && __builtin_bswap64(count) != expected) {
      return Invalid("storage {} should have {} elements, but its count is {}", Quoted(key->text),
                     expected, count);
    }
    stream.has_big_counts |= count != expected;
    TK_RETURN_IF_ERROR(CheckRoom(*contents.input, reader.position(), storage->bytes,
                                 "storage " + Quoted(key->text)));
    storage->SetAt(contents.input, reader.position(),
                   big_host && untyped ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE);
    storage->imaginary_first = big_host && storage->dtype == v1::DTYPE_COMPLEX64;
    stream.storages.push_back(storage);
    reader.Skip(storage->bytes);
  }
  if (stream.storages.size() != stream.table.storages().size())
    return Invalid("it uses a storage that it does not list");
  return OkStatus();
}

Status ReadLegacyStream(Contents& contents, LegacyStream& stream) {
  Reader reader(*contents.input, "its pickles");
  TK_ASSIGN_OR_RETURN(const auto magic, pickle::Unpickle(reader));
  if (magic->root->text != kLegacyMagic)
    return Invalid("it is a pickle that torch.save did not write");
  TK_RETURN_IF_ERROR(pickle::Unpickle(reader).status());
  TK_ASSIGN_OR_RETURN(const auto system, pickle::Unpickle(reader));
  stream.system_end = reader.position();
  const pickle::Value& little = system->root->Find("little_endian");
  const bool big_host = !little.Is(pickle::Value::Kind::kNone) && little.number == 0;
  contents.file.set_byte_order(big_host ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE);

  TK_ASSIGN_OR_RETURN(const auto object, pickle::Unpickle(reader));
  TK_ASSIGN_OR_RETURN(const auto keys, pickle::Unpickle(reader));
  TK_ASSIGN_OR_RETURN(auto tensors, PickledTensors::Declare(*object, "", stream.table));
  TK_RETURN_IF_ERROR(LocateStorages(reader, *keys->root, contents, stream));
  if (big_host) tensors.Disregard(v1::DTYPE_COMPLEX128);
  TK_ASSIGN_OR_RETURN(const State state,
                      StateReader(tensors, stream.table, contents).Read(*object));
  state.StoreIn(contents.manifest);
  if (reader.remaining() > 0)
    contents.LeaveUninterpreted("",
                                Counted(reader.remaining(), "byte") + " after the last storage");
  return stream.table.Finish(contents);
}

Status ParseLegacy(const ParseContext& /*context*/, Contents& contents) {
  LegacyStream stream;
  return ReadLegacyStream(contents, stream);
}

// Whether hosts of the two orders write the storage differently.
bool DependsOnHost(const Storage& storage) {
  return storage.bytes > 0 &&
         (storage.dtype == v1::DTYPE_UNSPECIFIED || storage.dtype == v1::DTYPE_COMPLEX64 ||
          storage.dtype == v1::DTYPE_COMPLEX128);
}

// Returns the file's bytes up to `system_end`, with "little_endian" set to true.
StatusOr<std::string> MarkAsLittle(const PushedFile& pushed, uint64_t system_end) {
  TK_ASSIGN_OR_RETURN(std::string start, ReadUpTo(pushed, 0, std::min(system_end, 4 * kKiB)));
  const InputPtr input = InputOf(start);
  Reader reader(*input, "its pickles");
  for (bool after_key = false; reader.ok();) {
    const uint64_t at = reader.position();
    const pickle::Instruction next = pickle::ReadInstruction(reader, v1::BYTE_ORDER_LITTLE);
    if (after_key && next.op == pickle::Op::kNewFalse)
      return start.replace(at, 1, 1, static_cast<char>(pickle::Op::kNewTrue));
    if (after_key && next.op == pickle::Op::kInt && next.text == "00")
      return start.replace(at + 1, 2, "01");
    after_key |= next.text == "little_endian";
  }
  return Suggest(Remedy::kConvertToTorch, Invalid("it does not say on what host it was saved"));
}

// The file stays as it was pushed, unless a little-endian machine would read wrong values from it.
StatusOr<Output> RewriteLegacy(const PushedFilePtr& pushed, const Target& target) {
  if (target.order == pushed->file().byte_order()) return pushed->AsPushed();
  if (target.order == v1::BYTE_ORDER_BIG) {
    target.note(
        "a legacy file comes back as it was pushed, and big-endian PyTorch may not read it; pull "
        "it in the format \"torch\" to convert it");
    return pushed->AsPushed();
  }
  Contents contents = {.input = pushed};
  LegacyStream stream;
  TK_RETURN_IF_ERROR(ReadLegacyStream(contents, stream));
  if (!stream.has_big_counts && std::ranges::none_of(stream.table.storages(), DependsOnHost))
    return pushed->AsPushed();

  TK_ASSIGN_OR_RETURN(const std::string start, MarkAsLittle(*pushed, stream.system_end));
  Output output;
  output.Add(start);
  for (const Storage* storage : stream.storages) {
    if (storage->dtype == v1::DTYPE_COMPLEX128 && storage->bytes > 0) {
      return Suggest(Remedy::kConvertToTorch,
                     Invalid("its complex128 values were lost when big-endian PyTorch saved it"));
    }
    pushed->CopyTo(output, output.size(), storage->offset - kCountBytes);
    std::string count;
    AppendLittle(storage->count(), count);
    output.Add(count);
    pushed->CopyTo(output, storage->offset, storage->offset + storage->bytes, [](Values& values) {
      values.order = v1::BYTE_ORDER_LITTLE;
      values.packing.reset();
    });
  }
  pushed->CopyTo(output, output.size(), pushed->size());
  return output;
}

}  // namespace

const Format kLegacy = {.name = "torch-legacy",
                        .extensions = kExtensions,
                        .recognize = RecognizeLegacy,
                        .parse = ParseLegacy,
                        .rewrite = RewriteLegacy};

}  // namespace tensorkeep::formats::torch
