// What a file format must tell about its files, and how it lays out new ones.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/formats/contents.h"
#include "client/formats/dtype_rule.h"
#include "client/formats/pushed_file.h"
#include "client/formats/remedy.h"
#include "core/manifest/state.h"

namespace tensorkeep::formats {

// How much of the start of a file is needed to recognise it.
inline constexpr uint64_t kHeadBytes = 2048;

// The type name of a blob that is a whole file in no known format.
inline constexpr std::string_view kPlainFile = "file";

// The bytes of a file that are in no blob, view or state, in parts that go by names.
using Leftovers = std::map<std::string, InputPtr>;

// What a format knows of a file besides its bytes.
struct ParseContext {
  std::string name;
  // The order that the user gave for files that do not tell theirs.
  std::optional<v1::ByteOrder> order;
  // Opens a file that holds this one's values, by its path from this one's folder, and makes it
  // part of the checkpoint. Refuses a path that leaves the folder.
  absl::FunctionRef<StatusOr<InputPtr>(const std::string& path)> open_data;
  // The first rule that fits an array's name and the size of its elements applies.
  std::span<const DtypeRule> dtypes;
};

// The machine that a file is written for.
struct Target {
  v1::ByteOrder order;
  // See OutputOptions.
  bool little_pickles;
  // Takes what the user should know of the result.
  absl::FunctionRef<void(std::string)> note;
  // Takes each thing in the file that may hold weights and cannot be put into that order.
  absl::FunctionRef<void(const v1::Uninterpreted&)> leave;
};

// A tensor that is to go into a new file.
struct WantedTensor {
  std::string name;
  Entry entry;
  // What the file is to hold.
  v1::Dtype dtype;

  // All of its values, row-major.
  Values Whole(v1::ByteOrder order) const;
};

// What is to go into a new file.
struct Composition {
  const Source& source;
  // All of which the format can hold.
  std::vector<WantedTensor> tensors;
  // For a format that holds one. Its leaves point into the source's manifest.
  std::optional<State> state;
  // Null, or a file of the same format, whose metadata is taken over.
  PushedFilePtr original;
  v1::ByteOrder order;
  // The file replaces its original within a set.
  bool is_part = false;
};

struct Format {
  std::string_view name;
  // The usual one first. Related formats share theirs.
  std::array<std::string_view, 5> extensions;
  // No file of another kind has these extensions, so one that cannot be read is damaged.
  bool owns_extensions = false;

  // Null for a format that only `parse` of a related one can tell apart.
  bool (*recognize)(std::string_view head) = nullptr;
  // Reads as little of `contents.input` as it can, and fills in the rest.
  Status (*parse)(const ParseContext& context, Contents& contents) = nullptr;

  // The pushed file for a machine of the given order, with fresh checksums and all else kept. Null
  // for a format in which that takes a new file, or cannot be done.
  StatusOr<Output> (*rewrite)(const PushedFilePtr& pushed, const Target& target) = nullptr;

  // Says why, if a new file cannot hold the tensor. Null, like `compose`, for a format in which no
  // new files are made.
  Status (*check_holds)(const WantedTensor& tensor, const v1::Blob& blob) = nullptr;
  // Why a new file cannot hold this node of the state. Null for a format that holds no state.
  Status (*check_holds_node)(const v1::StateNode& node) = nullptr;
  StatusOr<Output> (*compose)(const Composition& composition) = nullptr;

  // The pushed file with its floating-point tensors cast. Null for a format in which that takes
  // `compose`, or cannot be done.
  StatusOr<Output> (*cast)(const PushedFilePtr& pushed, v1::Dtype dtype) = nullptr;

  // The parts of the file by which two files with equal tensors and states may still differ. Null
  // for a format that can offer only its framing as a whole.
  StatusOr<Leftovers> (*find_leftovers)(const PushedFilePtr& pushed) = nullptr;

  bool HasExtensionOf(const Path& path) const;
};

// For `check_holds`.
Status NoSuchDtype(v1::Dtype dtype);

// Whether a file begins with `magic`, or is cut short within it.
inline bool StartsLike(std::string_view head, std::string_view magic) {
  return !head.empty() && (head.starts_with(magic) || magic.starts_with(head));
}

// Each gives null where none fits. A name may also be an extension without its dot.
const Format* FormatNamed(std::string_view name);
const Format* FormatOfExtension(const Path& path);
const Format* FormatOfContent(std::string_view head);

// "safetensors, ...", for messages: those that new files are made in.
std::string ComposableFormatNames();

}  // namespace tensorkeep::formats
