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
  // The byte order to assume for files that do not state theirs. It is an error if no file needs
  // the assumption and some file contradicts it.
  std::optional<v1::ByteOrder> source_order;
  // Stores every file as opaque bytes, without parsing it.
  bool opaque = false;
  // The dtypes of NumPy arrays that state only the size of their elements.
  std::vector<formats::DtypeRule> source_dtypes;
};

struct OutputOptions {
  // Leaves these blobs out, and whatever the format cannot hold without them.
  void LeaveOut(const std::vector<std::string>& names) {
    if (names.empty()) return;
    except.insert(names.begin(), names.end());
    if (only.empty()) only = {"*"};
    lossy = true;
  }

  // The name of the output format. If empty, the path's extension decides; if that names no format,
  // the files are written as they were pushed.
  std::string format;
  // Shell patterns over blob names. If there are any, only the blobs that match one are written.
  std::vector<std::string> only;
  // The dtype to cast floating-point tensors to. Unspecified means no cast.
  v1::Dtype cast = v1::DTYPE_UNSPECIFIED;
  // Instead of failing, leaves out what the format cannot hold, and copies unchanged the files
  // whose weights cannot be converted.
  bool lossy = false;
  // The byte order to write, in formats that support both. Unspecified means the source's order.
  v1::ByteOrder order = kNativeOrder;
  // A prefix to remove from the names that begin with it. `only` matches the names before the
  // removal.
  std::string strip_prefix;
  // Splits safetensors into shards of at most this much data each, with an index. Zero for no
  // limit.
  uint64_t max_shard_bytes = 0;
  // On big-endian machines, TorchScript before 2.1 reads only pickles whose numbers are
  // byte-swapped, and later versions only standard ones. If true, standard pickles are written.
  bool little_pickles = false;
  // Names to leave out even though they match `only`. Ignored if `only` is empty.
  std::set<std::string, std::less<>> except;
  // Whether the user explicitly asked for `order`. If so, weights that cannot be converted to it
  // are an error instead of a note. An order other than this machine's always counts as asked for.
  bool order_is_asked = false;
  // Writes the folder that Hugging Face's `from_pretrained` loads: one model's weights under its
  // own names, with its configuration and the attached files.
  bool as_model = false;
  // With `as_model`, the model's path in the state. It is needed if there are several.
  std::string model;
};

}  // namespace tensorkeep
