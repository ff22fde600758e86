#include "client/formats/pickle/value.h"

#include <algorithm>

#include "core/base/limits.h"

namespace tensorkeep::formats::pickle {

const Value& Value::None() {
  static const Value kNoValue;
  return kNoValue;
}

std::span<const Value* const> Value::elements() const {
  if (kind == Kind::kList || kind == Kind::kTuple) return items;
  return {};
}

const Value& Value::operator[](size_t index) const {
  return index < elements().size() ? *items[index] : None();
}

std::span<const Value* const> Value::entries() const {
  if (kind == Kind::kDict) return items;
  if (keyed) return std::span(items).subspan(kObjectHead);
  return {};
}

const Value& Value::Find(std::string_view key) const {
  // Search only the first fields. Real records are short, and a huge dict that many objects share
  // would make lookups quadratic.
  constexpr size_t kMostFields = 64;
  const auto all = entries();
  for (size_t i = 0; i + 1 < std::min(all.size(), 2 * kMostFields); i += 2) {
    if (all[i]->IsString(key)) return *all[i + 1];
  }
  return None();
}

std::string_view Value::callee() const {
  if (kind == Kind::kObject && items[0]->Is(Kind::kGlobal)) return items[0]->text;
  return {};
}

const Value& Value::Attribute(std::string_view name) const {
  // For a class with __slots__, the state is a pair whose second item holds the attributes.
  return (state().Is(Kind::kTuple) ? state()[1] : state()).Find(name);
}

std::optional<uint64_t> Value::AsCount() const {
  if (kind == Kind::kInt && number >= 0) return number;
  return std::nullopt;
}

std::optional<Dims> Value::AsDims() const {
  const Value& list = callee() == "torch.Size" ? arguments()[0] : *this;
  if (!list.Is(Kind::kList) && !list.Is(Kind::kTuple)) return std::nullopt;
  Dims dims;
  for (size_t d = 0; d < std::min<size_t>(list.items.size(), kMaxRank + 1); ++d) {
    const std::optional<uint64_t> count = list[d].AsCount();
    if (!count) return std::nullopt;
    dims.push_back(*count);
  }
  return dims;
}

}  // namespace tensorkeep::formats::pickle
