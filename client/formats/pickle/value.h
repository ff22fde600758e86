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

// Values may be shared, and may form cycles. The accessors can be asked of any kind, and give None
// or nothing where they do not apply, so that a malformed pickle needs no check at every step.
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
    kTooLong,     // A string or bytes that were passed over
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

  // Of a list or a tuple.
  std::span<const Value* const> elements() const;
  const Value& operator[](size_t index) const;

  // Of a dict, or of an object that was filled like one: each key and then its value.
  std::span<const Value* const> entries() const;
  const Value& Find(std::string_view key) const;

  // Of an object. Its callee is "module.name".
  std::string_view callee() const;
  const Value& arguments() const { return kind == Kind::kObject ? *items[1] : None(); }
  const Value& state() const { return kind == Kind::kObject ? *items[2] : None(); }
  const Value& Attribute(std::string_view name) const;

  // An integer that is not negative; and a list, tuple or torch.Size of up to kMaxRank + 1 such.
  std::optional<uint64_t> AsCount() const;
  std::optional<Dims> AsDims() const;

  Kind kind = Kind::kNone;
  // An object was filled with keys and values, not with elements.
  bool keyed = false;
  int64_t number = 0;
  std::string text;
  std::vector<const Value*> items;
};

}  // namespace tensorkeep::formats::pickle
