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

// Converts objects of type T to and from bytes. The bytes are stored unchanged, so they must not
// depend on the machine's byte order.
template <typename T>
struct Serializer {
  // The name that is stored with each object. Loading requires the same name, so it must never
  // change.
  std::string type_name;
  // Returns a cheap upper bound on the size of what `serialize` returns. Estimates use it, and
  // CheckpointBuilder::Build fails if it is exceeded.
  std::function<uint64_t(const T&)> max_size;
  std::function<StatusOr<std::string>(const T&)> serialize;
  std::function<StatusOr<T>(Bytes)> deserialize;
};

// A set of serializers, by type. Find is safe to call from several threads once all calls of
// Register have returned.
class SerializerRegistry {
 public:
  // Returns ALREADY_EXISTS if the type or its type name is already registered.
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

  // Returns the serializer for T. The pointer is valid as long as the registry is.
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
