// The interface of a file format: how to recognize and parse its files, and how to lay out new
// ones.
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
#include "core/manifest/attachments.h"
#include "core/manifest/state.h"

namespace tensorkeep::formats {

// How much of the start of a file is needed to recognise it.
inline constexpr uint64_t kHeadBytes = 2048;

// The bytes of a file that belong to no blob, view or state, as named parts.
using Leftovers = std::map<std::string, InputPtr>;

// What a format knows of a file besides its bytes.
struct ParseContext {
  std::string name;
  // The byte order that the user gave for files that do not state theirs.
  std::optional<v1::ByteOrder> order;
  // Opens a file that holds this one's values, by its path from this one's folder, and makes it
  // part of the checkpoint. Refuses a path that leaves the folder.
  absl::FunctionRef<StatusOr<InputPtr>(const std::string& path)> open_data;
  // The user's dtype rules. The first that matches an array's name and element size applies.
  std::span<const DtypeRule> dtypes;
};

// The machine that a file is written for.
struct Target {
  v1::ByteOrder order;
  // OutputOptions::little_pickles.
  bool little_pickles;
  // Called with each remark that the user should see about the result.
  absl::FunctionRef<void(std::string)> note;
  // Called with each object in the file that may hold weights and cannot be converted to `order`.
  absl::FunctionRef<void(const v1::Uninterpreted&)> leave;
};

// A tensor that is to go into a new file.
struct WantedTensor {
  std::string name;
  Entry entry;
  // The dtype to write, which differs from the entry's if there is a cast.
  v1::Dtype dtype;

  // Describes all of the tensor's values, in row-major order.
  Values Whole(v1::ByteOrder order) const;
};

// What is to go into a new file.
struct Composition {
  const Source& source;
  // Each of these has passed the format's `check_holds`.
  std::vector<WantedTensor> tensors;
  // The state tree, set only for a format that can hold one. Its leaves refer to the source's
  // manifest.
  std::optional<State> state;
  // A pushed file of the same format whose metadata the new file inherits, or null.
  PushedFilePtr original;
  v1::ByteOrder order;
  // Whether the new file replaces `original` as one part of a set, and so keeps the metadata that
  // places it there.
  bool is_part = false;
};

struct Format {
  std::string_view name;
  // The format's extensions, with the usual one first. Related formats share theirs.
  std::array<std::string_view, 5> extensions;
  // Whether only this format uses these extensions. If so, a file that has one and cannot be parsed
  // is reported as damaged.
  bool owns_extensions = false;

  // Whether a file that begins with `head` is in this format. Null for a format that is detected
  // another way, such as by the `parse` of a related format.
  bool (*recognize)(std::string_view head) = nullptr;
  // Parses `contents.input`, reading as little as it can, and fills in the other fields of
  // `contents`.
  Status (*parse)(const ParseContext& context, Contents& contents) = nullptr;

  // Lays out the pushed file in the target's byte order, with recomputed checksums and no other
  // change. Null if the format needs a new file for that, or has only one order.
  StatusOr<Output> (*rewrite)(const PushedFilePtr& pushed, const Target& target) = nullptr;

  // Returns an error that says why, if a new file cannot hold the tensor. Null, like `compose`, if
  // Tensorkeep cannot create files of this format.
  Status (*check_holds)(const WantedTensor& tensor, const v1::Blob& blob) = nullptr;
  // Returns an error that says why, if a new file cannot hold this node of the state. Null for a
  // format that holds no state.
  Status (*check_holds_node)(const v1::StateNode& node) = nullptr;
  StatusOr<Output> (*compose)(const Composition& composition) = nullptr;

  // Lays out the pushed file with its floating-point tensors cast. Null if the format needs
  // `compose` for that, or cannot do it.
  StatusOr<Output> (*cast)(const PushedFilePtr& pushed, v1::Dtype dtype) = nullptr;

  // Returns the parts in which two files with equal tensors and states may still differ. If this is
  // null, a diff compares the framing as a whole.
  StatusOr<Leftovers> (*find_leftovers)(const PushedFilePtr& pushed) = nullptr;

  bool HasExtensionOf(const Path& path) const;
};

// Returns the error with which `check_holds` refuses a dtype.
Status NoSuchDtype(v1::Dtype dtype);

// Whether a file begins with `magic`, or is cut short within it.
inline bool StartsLike(std::string_view head, std::string_view magic) {
  return !head.empty() && (head.starts_with(magic) || magic.starts_with(head));
}

// Each of these returns null if no format matches. FormatNamed also accepts an extension without
// its dot.
const Format* FormatNamed(std::string_view name);
const Format* FormatOfExtension(const Path& path);
const Format* FormatOfContent(std::string_view head);

// Lists, for messages, the formats in which new files can be created: "gguf, npy, ...".
std::string ComposableFormatNames();

}  // namespace tensorkeep::formats
