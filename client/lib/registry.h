// How users' own types are saved and loaded.
#pragma once

#include <any>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <typeindex>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace tensorkeep {

// The bytes are stored as they are, so they must mean the same in either byte order.
template <typename T>
struct Serializer {
  // Stored with each object. Loading goes by this, so it should never change.
  std::string type_name;
  // At least the size that `serialize` would give, and cheaper to find. Estimates use this.
  std::function<uint64_t(const T&)> max_size;
  std::function<StatusOr<std::string>(const T&)> serialize;
  std::function<StatusOr<T>(Bytes)> deserialize;
};

// Once all is registered, safe to use from several threads.
class SerializerRegistry {
 public:
  // A type, and a type name, can be registered once.
  template <typename T>
  Status Register(Serializer<T> serializer) {
    if (serializer.type_name.empty() || !serializer.max_size || !serializer.serialize ||
        !serializer.deserialize) {
      return Invalid("a serializer needs a type name and all three functions");
    }
    if (by_type_.contains(typeid(T)) || !type_names_.insert(serializer.type_name).second) {
      return Error(StatusCode::kAlreadyExists, "the type or its name {} is already registered",
                   Quoted(serializer.type_name));
    }
    by_type_.emplace(typeid(T), std::move(serializer));
    return OkStatus();
  }

  // Valid as long as the registry is.
  template <typename T>
  StatusOr<const Serializer<T>*> Find() const {
    const auto found = by_type_.find(typeid(T));
    if (found == by_type_.end())
      return Invalid("no serializer is registered for the type {}", typeid(T).name());
    return std::any_cast<Serializer<T>>(&found->second);
  }

 private:
  std::map<std::type_index, std::any> by_type_;
  std::set<std::string> type_names_;
};

}  // namespace tensorkeep
