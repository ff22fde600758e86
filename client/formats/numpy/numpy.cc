#include "client/formats/numpy/numpy.h"

#include <algorithm>
#include <set>

#include "client/formats/numpy/header.h"
#include "client/formats/remedy.h"
#include "client/formats/zip/archive.h"
#include "client/formats/zip/writer.h"
#include "core/base/text.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::formats::numpy {
namespace {

constexpr std::string_view kSuffix = ".npy";

// Gives an untyped array the dtype that the user named for it, if any.
Status ApplyDtypeRules(const ParseContext& context, const std::string& name, Header& header,
                       v1::File& file) {
  if (header.untyped_bytes == 0) return OkStatus();
  const DtypeRule* misfit = nullptr;
  for (const DtypeRule& rule : context.dtypes) {
    if (!MatchesGlob(rule.glob, name)) continue;
    if (InfoOf(rule.dtype).unit_bytes != header.untyped_bytes) {
      misfit = &rule;
      continue;
    }
    header.dtype = rule.dtype;
    if (header.untyped_bytes == 1 || header.order != v1::BYTE_ORDER_UNSPECIFIED) return OkStatus();
    if (!context.order && kNativeOrder == v1::BYTE_ORDER_BIG) {
      return Suggest(Remedy::kStateSourceOrder,
                     Error(StatusCode::kFailedPrecondition,
                           "array {} does not state its byte order", Quoted(name)));
    }
    header.order = context.order.value_or(v1::BYTE_ORDER_LITTLE);
    file.set_byte_order_assumed(true);
    return OkStatus();
  }
  if (misfit == nullptr) return OkStatus();
  return Error(StatusCode::kFailedPrecondition,
               "array {} has elements of {}, so it cannot be read as {}", Quoted(name),
               Counted(header.untyped_bytes, "byte"), InfoOf(misfit->dtype).name);
}

// Whether the array is uninterpreted, and its bytes would have to be swapped for `order`. This is
// never so for the types that NumPy knows, since those state their order and load on any machine.
bool StaysInOtherOrder(const PushedFile& pushed, const Header& header, uint64_t start,
                       uint64_t size, v1::ByteOrder order) {
  const bool pushed_big = pushed.manifest().writer_byte_order() == v1::BYTE_ORDER_BIG;
  const v1::ByteOrder presumed = pushed_big ? v1::BYTE_ORDER_BIG : v1::BYTE_ORDER_LITTLE;
  return (header.untyped_bytes > 1 || header.has_untyped_field) &&
         header.end > header.text.size() &&
         (header.order == v1::BYTE_ORDER_UNSPECIFIED ? presumed : header.order) != order &&
         !pushed.HoldsValues(start, start + size);
}

void LeaveArray(std::string_view name, const Header& header, const Target& target) {
  v1::Uninterpreted thing;
  thing.set_name(Printable(name));
  thing.set_what(header.kind);
  target.leave(thing);
}

// Adds the array that occupies `size` bytes from `start` of the file.
Status AddArray(const std::string& name, const Header& header, uint64_t start, uint64_t size,
                Contents& contents) {
  if (size > header.end)
    contents.LeaveUninterpreted(name, Counted(size - header.end, "byte") + " after the array");
  if (header.dtype == v1::DTYPE_UNSPECIFIED) {
    contents.LeaveUninterpreted(name, header.kind);
    return OkStatus();
  }
  v1::Blob blob = MakeBlob(name, header.dtype, header.shape);
  if (header.fortran_order) {
    v1::View& view = *contents.manifest.add_views();
    view.set_name(blob.name());
    view.set_blob(BlobCount(contents.manifest));
    view.set_dtype(header.dtype);
    *view.mutable_shape() = blob.shape();
    for (uint64_t stride = 1; const uint64_t extent : header.shape)
      view.add_strides(std::exchange(stride, stride * extent));
    blob = MakeBlob("storage of " + name.substr(0, 128), header.dtype, Dims{Product(header.shape)});
    blob.set_role(v1::BLOB_ROLE_STORAGE);
  }
  const bool big = header.order == v1::BYTE_ORDER_BIG;
  return contents
      .AddInPlace(std::move(blob), start + header.text.size(), big ? header.order : kCanonicalOrder)
      .status();
}

void CopyArray(const PushedFile& pushed, const Header& header, uint64_t start, uint64_t size,
               v1::ByteOrder order, Output& output) {
  output.Add(header.TextIn(order));
  pushed.CopyTo(output, start + header.text.size(), start + size, order);
}

Status CheckHolds(const WantedTensor& tensor, const v1::Blob& /*blob*/) {
  if (tensor.name.find('\0') != std::string::npos)
    return Invalid("NumPy would cut the name at its NUL");
  return Header::HasDtype(tensor.dtype) ? OkStatus() : NoSuchDtype(tensor.dtype);
}

bool RecognizeNpy(std::string_view head) { return StartsLike(head, kMagic); }

Status ParseNpy(const ParseContext& context, Contents& contents) {
  TK_ASSIGN_OR_RETURN(Header header, Header::Read(*contents.input));
  TK_RETURN_IF_ERROR(ApplyDtypeRules(context, "array", header, contents.file));
  contents.file.set_byte_order(header.order);
  return AddArray("array", header, 0, contents.input->size(), contents);
}

StatusOr<Output> RewriteNpy(const PushedFilePtr& pushed, const Target& target) {
  TK_ASSIGN_OR_RETURN(const Header header, Header::Read(*pushed));
  if (StaysInOtherOrder(*pushed, header, 0, pushed->size(), target.order)) {
    LeaveArray("array", header, target);
    return pushed->AsPushed();
  }
  Output output;
  CopyArray(*pushed, header, 0, pushed->size(), target.order, output);
  return output;
}

StatusOr<Output> ComposeNpy(const Composition& composition) {
  if (composition.tensors.size() != 1) {
    return Suggest(Remedy::kChooseTensors,
                   Invalid("an .npy file holds one array, not {}; an .npz file holds several",
                           composition.tensors.size()));
  }
  const WantedTensor& tensor = composition.tensors[0];
  Output output;
  output.Add(Header::Compose(tensor.dtype, tensor.entry.shape, composition.order));
  output.Add(tensor.Whole(composition.order));
  return output;
}

bool RecognizeNpz(std::string_view head) {
  return zip::FirstName(head).ends_with(kSuffix) || head.starts_with(zip::kEndMagic);
}

// Returns the member's header, or nullopt if the member is not an array.
StatusOr<std::optional<Header>> ReadMember(const zip::Archive& archive, const zip::Member& member) {
  // macOS adds a metadata file for each member under __MACOSX/.
  if (!member.name.ends_with(kSuffix) || member.name.starts_with("__MACOSX/")) return std::nullopt;
  const InputPtr array = archive.Open(member);
  StatusOr<Header> header = Header::Read(*array);
  if (header.ok()) return *std::move(header);
  // The array may seem truncated because the member declares too small a size. Reading the member's
  // last byte reports that instead.
  TK_RETURN_IF_ERROR(
      ReadUpTo(*array, SaturatingSub(array->size(), 1), array->size() < 16 * kMiB ? 1 : 0)
          .status());
  return Annotate(header.status(), "member " + Quoted(member.name));
}

std::string NameOfArray(const zip::Member& member) {
  return member.name.substr(0, member.name.size() - kSuffix.size());
}

Status ParseNpz(const ParseContext& context, Contents& contents) {
  TK_ASSIGN_OR_RETURN(const zip::Archive given, zip::Archive::Read(contents.input));
  std::vector<std::optional<Header>> headers;
  for (const zip::Member& member : given.members()) {
    std::optional<Header>& header = headers.emplace_back();
    TK_ASSIGN_OR_RETURN(header, ReadMember(given, member));
    if (header)
      TK_RETURN_IF_ERROR(ApplyDtypeRules(context, NameOfArray(member), *header, contents.file));
  }
  const zip::Archive archive = given.Unpack([&](const zip::Member& member) {
    const std::optional<Header>& header = headers[given.Find(member.name) - given.members().data()];
    return header && header->dtype != v1::DTYPE_UNSPECIFIED;
  });
  contents.input = archive.input();

  std::set<v1::ByteOrder> orders;
  for (size_t i = 0; const zip::Member& member : archive.members()) {
    if (const std::optional<Header>& header = headers[i++]) {
      TK_RETURN_IF_ERROR(
          AddArray(NameOfArray(member), *header, member.offset, member.size, contents));
      orders.insert(header->order);
    } else {
      contents.LeaveUninterpreted(member.name, "a member that is no array");
    }
  }
  orders.erase(v1::BYTE_ORDER_UNSPECIFIED);
  if (orders.size() == 1) contents.file.set_byte_order(*orders.begin());
  return OkStatus();
}

StatusOr<Output> RewriteNpz(const PushedFilePtr& pushed, const Target& target) {
  const bool in_order = std::ranges::none_of(pushed->ranges(), [&](const v1::FileRange* range) {
    return NeedsConversion(BlobAt(pushed->manifest(), range->blob()).dtype(), range->byte_order(),
                           target.order);
  });
  const bool stays = in_order && !pushed->IsNarrowed();
  if (stays && pushed->file().uninterpreted().empty()) return pushed->AsPushed();

  TK_ASSIGN_OR_RETURN(const zip::Archive archive, zip::Archive::Read(pushed));
  zip::Writer writer;
  for (const zip::Member& member : archive.members()) {
    TK_ASSIGN_OR_RETURN(const std::optional<Header> header, ReadMember(archive, member));
    const bool is_left = header && StaysInOtherOrder(*pushed, *header, member.offset,
                                                     member.stored_size, target.order);
    if (is_left) LeaveArray(NameOfArray(member), *header, target);
    if (!header || is_left || member.deflated) {
      writer.Copy(member, *pushed);
      continue;
    }
    writer.Add(member, [&, &array = *header](Output& output) {
      CopyArray(*pushed, array, member.offset, member.size, target.order, output);
    });
  }
  return stays ? pushed->AsPushed() : writer.Finish();
}

StatusOr<Leftovers> FindNpzLeftovers(const PushedFilePtr& pushed) {
  TK_ASSIGN_OR_RETURN(const zip::Archive archive, zip::Archive::Read(pushed));
  Leftovers leftovers;
  for (const zip::Member& member : archive.members()) {
    TK_ASSIGN_OR_RETURN(const std::optional<Header> header, ReadMember(archive, member));
    const bool is_read =
        header && (header->dtype != v1::DTYPE_UNSPECIFIED ||
                   pushed->HoldsValues(member.offset, member.offset + member.stored_size));
    if (!is_read || member.size > header->end)
      leftovers[header ? NameOfArray(member) : member.name] = archive.Open(member);
  }
  return leftovers;
}

StatusOr<Output> ComposeNpz(const Composition& composition) {
  zip::Writer writer;
  for (const WantedTensor& tensor : composition.tensors) {
    const std::string header = Header::Compose(tensor.dtype, tensor.entry.shape, composition.order);
    const Values values = tensor.Whole(composition.order);
    writer.Add({.name = tensor.name + std::string(kSuffix), .size = header.size() + values.size},
               [&](Output& output) {
                 output.Add(header);
                 output.Add(values);
               });
  }
  return writer.Finish();
}

}  // namespace

const Format kNpy = {.name = "npy",
                     .extensions = {".npy"},
                     .owns_extensions = true,
                     .recognize = RecognizeNpy,
                     .parse = ParseNpy,
                     .rewrite = RewriteNpy,
                     .check_holds = CheckHolds,
                     .compose = ComposeNpy};

const Format kNpz = {.name = "npz",
                     .extensions = {".npz"},
                     .owns_extensions = true,
                     .recognize = RecognizeNpz,
                     .parse = ParseNpz,
                     .rewrite = RewriteNpz,
                     .check_holds = CheckHolds,
                     .compose = ComposeNpz,
                     .find_leftovers = FindNpzLeftovers};

}  // namespace tensorkeep::formats::numpy
