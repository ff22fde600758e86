// What a pickle describes. Nothing is ever imported or called: a class is only its name, and an
// object only the arguments that would have made it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/box.h"

namespace tensorkeep::formats::pickle {

// Values may be shared, and may form cycles. Every accessor works on any kind, and returns None or
// an empty result where it does not apply, so callers need not check a malformed pickle at each
// step.
struct Value {
  enum class Kind : uint8_t {
    kNone,
    kBool,        // `number`
    kInt,         // `number`
    kBigInt,      // `text`: two's complement, least significant byte first
    kFloat,       // `number`: its bits
    kString,      // `text`
    kBytes,       // `text`
    kByteArray,   // `text`
    kTooLong,     // A string or bytes that were skipped for their length
    kGlobal,      // `text`: "module.name"
    kList,        // `items`
    kTuple,       // `items`
    kSet,         // `items`
    kFrozenSet,   // `items`
    kDict,        // `items`: each key and then its value
    kObject,      // `items`: the callee, the arguments, the state, and then whatever was added
    kPersistent,  // `items`: the id
  };
  static constexpr size_t kObjectHead = 3;

  static const Value& None();

  bool Is(Kind wanted) const { return kind == wanted; }
  bool IsString(std::string_view wanted) const { return kind == Kind::kString && text == wanted; }

  // Returns the elements of a list or a tuple.
  std::span<const Value* const> elements() const;
  const Value& operator[](size_t index) const;

  // Returns the alternating keys and values of a dict, or of an object that was filled like one.
  std::span<const Value* const> entries() const;
  const Value& Find(std::string_view key) const;

  // The parts of an object. callee() is the "module.name" of the class or function that creates it.
  std::string_view callee() const;
  const Value& arguments() const { return kind == Kind::kObject ? *items[1] : None(); }
  const Value& state() const { return kind == Kind::kObject ? *items[2] : None(); }
  const Value& Attribute(std::string_view name) const;

  // AsCount accepts a non-negative integer. AsDims accepts a list, tuple or torch.Size of those,
  // and reads at most kMaxRank + 1 of them.
  std::optional<uint64_t> AsCount() const;
  std::optional<Dims> AsDims() const;

  Kind kind = Kind::kNone;
  // Whether an object was filled with keys and values, instead of with elements.
  bool keyed = false;
  int64_t number = 0;
  std::string text;
  std::vector<const Value*> items;
};

}  // namespace tensorkeep::formats::pickle
