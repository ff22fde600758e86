#include "client/cli/command.h"
#include "client/cli/slice.h"
#include "client/cli/standard_output.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

// The order of the file that the blob came from or, without one, of the machine that saved it.
v1::ByteOrder SourceOrderOf(const v1::Manifest& manifest, uint32_t blob) {
  for (const v1::FileRange& range : manifest.file_ranges()) {
    if (range.blob() == blob) return range.byte_order();
  }
  return manifest.writer_byte_order() == v1::BYTE_ORDER_BIG ? v1::BYTE_ORDER_BIG
                                                            : v1::BYTE_ORDER_LITTLE;
}

Status RunCat(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto order, call.Parse("--byte-order", ParseByteOrder));
  TK_ASSIGN_OR_RETURN(const auto cast, call.Parse("--cast", ParseDtype));
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<Checkpoint> checkpoint,
                      call.client.Open(call.Get("NAME"), call.stop));
  TK_ASSIGN_OR_RETURN(const Entry entry, checkpoint->Find(call.Get("BLOB")));

  formats::Values values = {.from = {.entry = entry, .dtype = cast.value_or(entry.dtype)},
                            .order = order.value_or(kNativeOrder)};
  if (values.order == v1::BYTE_ORDER_UNSPECIFIED)
    values.order = SourceOrderOf(checkpoint->manifest(), entry.blob);
  if (call.Has("--slice")) {
    const Dims shape = entry.view != nullptr
                           ? entry.shape
                           : AddressableShape(BlobAt(checkpoint->manifest(), entry.blob));
    TK_ASSIGN_OR_RETURN(values.from.box, ParseSlice(call.Get("--slice"), shape));
  }
  TK_ASSIGN_OR_RETURN(const Region region,
                      Resolve(checkpoint->manifest(), values.from, std::nullopt));
  values.size = region.bytes();
  formats::Output output;
  output.Add(std::move(values));
  return WriteToStandardOutput(*checkpoint, output, call.stop);
}

}  // namespace

Command CatCommand() {
  return {"cat",
          "Write one blob's raw row-major bytes to standard output",
          {{"NAME", "Without a version, the latest"},
           {"BLOB", "As `show` lists it"},
           {"--slice", "Only this box, indexed as in Python", "0:4,:"},
           {"--byte-order", "native (the default), little, big or source", "ORDER"},
           {"--cast", "Have the server cast a floating-point tensor", "DTYPE"}},
          {"cat team/gpt2 wte.weight --slice 0,0:8 | od -f",
           "cat team/gpt2 wte.weight --byte-order big > wte.bin"},
          RunCat};
}

}  // namespace tensorkeep::cli
