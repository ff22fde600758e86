// Writing JSON, without making every command compile a JSON library.
#pragma once

#include <concepts>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep::cli {

// A JSON object that is serialized as it is built, so that one with a million blobs takes little
// memory.
class JsonObject {
 public:
  // A value is text, a number, a JsonObject, or an optional or a list of those. An empty optional
  // and a number that is not finite are null.
  template <typename T>
  JsonObject& Add(std::string_view key, const T& value) {
    if (!members_.empty()) members_ += ", ";
    members_ += Encode(key) + ": " + Encode(value);
    return *this;
  }

  template <typename T>
  friend void PrintJson(const T& value);

 private:
  static std::string EncodeText(std::string_view text);
  static std::string EncodeFloat(double number);

  template <typename T>
  static std::string Encode(const T& value) {
    if constexpr (std::same_as<T, JsonObject>) {
      return "{" + value.members_ + "}";
    } else if constexpr (std::same_as<T, bool>) {
      return value ? "true" : "false";
    } else if constexpr (std::integral<T>) {
      return std::to_string(value);
    } else if constexpr (std::floating_point<T>) {
      return EncodeFloat(value);
    } else if constexpr (std::convertible_to<T, std::string_view>) {
      return EncodeText(value);
    } else if constexpr (requires { value.has_value(); }) {
      return value ? Encode(*value) : "null";
    } else {
      std::string items;
      for (const auto& item : value) items += (items.empty() ? "" : ", ") + Encode(item);
      return "[" + items + "]";
    }
  }

  std::string members_;
};

// Prints the value as one line of JSON on standard output.
template <typename T>
void PrintJson(const T& value) {
  std::puts(JsonObject::Encode(value).c_str());
}

// Returns `value` if `present`, and otherwise nullopt, which becomes null in JSON.
template <typename T>
std::optional<T> If(bool present, T value) {
  return present ? std::optional<T>(std::move(value)) : std::nullopt;
}

}  // namespace tensorkeep::cli
