// The options of pushes (ScanOptions) and pulls (OutputOptions).
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/formats/dtype_rule.h"
#include "client/formats/remedy.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {

struct ScanOptions {
  // The order of values in files that do not say. It is an error if none needs it and one
  // contradicts it.
  std::optional<v1::ByteOrder> source_order;
  // Look into no file, and keep each as opaque bytes.
  bool opaque = false;
  // The dtypes of NumPy arrays that state only the size of their elements.
  std::vector<formats::DtypeRule> source_dtypes;
};

struct OutputOptions {
  // Empty means that of the path's extension or, without one, the files as they were pushed.
  std::string format;
  // Globs over names. If there are any, only what matches one is written.
  std::vector<std::string> only;
  // Casts the floating-point tensors.
  v1::Dtype cast = v1::DTYPE_UNSPECIFIED;
  // In place of refusing, leave out what the format cannot hold, and leave as they are the files
  // whose weights cannot be converted.
  bool lossy = false;
  // For the formats that have both. Unspecified means that of the source.
  v1::ByteOrder order = kNativeOrder;
  // Taken off the names that begin with it, after `only` has matched them.
  std::string strip_prefix;
  // Splits safetensors into shards of at most this much data each, with an index. Zero for no
  // limit.
  uint64_t max_shard_bytes = 0;
  // On big-endian machines, TorchScript before 2.1 reads only pickles with their numbers reversed,
  // and later versions only ordinary ones. This chooses the ordinary ones.
  bool little_pickles = false;
  // Names that `only` does not match after all.
  std::set<std::string, std::less<>> except;
  // The user asked for `order`, so weights that cannot be put into it are refused, and not only
  // named in a note. An order that is not this machine's always counts as asked for.
  bool order_is_asked = false;
};

}  // namespace tensorkeep
