#include "client/formats/safetensors/header.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

#include <nlohmann/json.hpp>

#include "client/formats/json_error.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep::formats::safetensors {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLengthBytes = sizeof(uint64_t);

StatusOr<std::string> ReadHeaderText(const Input& file) {
  const uint64_t size = file.size();
  if (size < kLengthBytes)
    return Invalid("the file is cut short: it has only {}", Counted(size, "byte"));
  std::string text(kLengthBytes, '\0');
  TK_RETURN_IF_ERROR(file.ReadAt(0, AsMutableBytes(text)));
  const auto length = LoadLittle<uint64_t>(AsBytes(text).data());
  if (length > kMaxHeaderBytes) {
    return Invalid(
        "it is not a safetensors file: its header would have {} bytes, and the limit is {}", length,
        kMaxHeaderBytes);
  }
  if (length > size - kLengthBytes) {
    return Invalid("the file is cut short: its header needs {} bytes, but it ends after {}", length,
                   size - kLengthBytes);
  }
  return ReadUpTo(file, kLengthBytes, length);
}

std::optional<Dims> WholeNumbers(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Dims numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned()) return std::nullopt;
    numbers.push_back(number.get<uint64_t>());
  }
  return numbers;
}

// Takes the header's entries one at a time as the parser finishes them, so that no tree of the
// whole is built.
class HeaderEntryCollector {
 public:
  // The parser's callbacks can stop it only by throwing.
  struct Refusal {
    Status status;
  };

  // The parser's callback. Returns whether the parser should keep the value.
  bool OnEvent(int depth, Json::parse_event_t event, const Json& value) {
    constexpr uint64_t kMostPartsOfEntry = 4096;
    using Event = Json::parse_event_t;
    const bool starts = event == Event::object_start || event == Event::array_start;
    if (depth == 0) {
      if (event != Event::object_start && event != Event::object_end)
        throw Refusal{Invalid("the header is not a JSON object")};
    } else if (depth == 1 && event == Event::key) {
      name_ = value.get<std::string>();
      parts_ = 0;
      if (!names_.insert(name_).second)
        throw Refusal{Invalid("the header names {} twice", Quoted(name_))};
    } else if (depth == 1 && !starts) {
      if (Status status = name_ == kMetadataKey ? TakeMetadata(value) : TakeTensor(value);
          !status.ok())
        throw Refusal{std::move(status)};
      return false;
    } else if (++parts_ >
               (name_ == kMetadataKey && depth == 2 ? 2 * kMaxBlobsAndViews : kMostPartsOfEntry)) {
      throw Refusal{
          Invalid("the header's entry for {} is too long or too deeply nested", Quoted(name_))};
    }
    return true;
  }

  Header Take() { return std::move(header_); }

 private:
  Status TakeMetadata(const Json& entry) {
    if (entry.is_null()) return OkStatus();
    if (!entry.is_object() || !std::ranges::all_of(entry, &Json::is_string)) {
      return Invalid("{} must map strings to strings", kMetadataKey);
    }
    entry.get_to(header_.metadata);
    return OkStatus();
  }

  Status TakeTensor(const Json& entry) {
    const auto dtype = entry.find("dtype");
    std::optional<Dims> shape = WholeNumbers(entry, "shape");
    const std::optional<Dims> offsets = WholeNumbers(entry, "data_offsets");
    if (dtype == entry.end() || !dtype->is_string())
      return Invalid("tensor {} has no dtype", Quoted(name_));
    if (!shape)
      return Invalid("the shape of tensor {} is not a list of whole numbers below 2^64",
                     Quoted(name_));
    if (!offsets || offsets->size() != 2)
      return Invalid("the data_offsets of tensor {} are not two whole numbers", Quoted(name_));
    if (header_.tensors.size() == kMaxBlobsAndViews)
      return Invalid("there are more tensors than the limit of {}", kMaxBlobsAndViews);
    header_.tensors.push_back(
        {name_, dtype->get<std::string>(), *std::move(shape), (*offsets)[0], (*offsets)[1]});
    return OkStatus();
  }

  Header header_;
  std::unordered_set<std::string> names_;
  std::string name_;
  uint64_t parts_ = 0;
};

}  // namespace

StatusOr<Header> Header::Parse(std::string_view json) {
  // The parser would treat a NUL byte as the end of the input.
  if (json.find('\0') != std::string_view::npos)
    return Invalid("the header is not valid JSON: it holds a NUL byte");
  HeaderEntryCollector taker;
  try {
    std::ignore = Json::parse(json, [&](int depth, Json::parse_event_t event, const Json& value) {
      return taker.OnEvent(depth, event, value);
    });
  } catch (const HeaderEntryCollector::Refusal& refusal) {
    return refusal.status;
  } catch (const Json::exception& error) {
    return Invalid("the header is not valid JSON: {}", DescribeJsonError(error.what()));
  }
  return taker.Take();
}

StatusOr<Header> Header::Read(const Input& file) {
  TK_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file));
  TK_ASSIGN_OR_RETURN(Header header, Parse(text));
  header.data_start = kLengthBytes + text.size();
  return header;
}

StatusOr<std::string> Header::SerializeWithLength() const {
  std::string json = fmt::format("{{\"{}\":{}", kMetadataKey, Json(metadata).dump());
  for (const Tensor& tensor : tensors) {
    json += fmt::format(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                        Json(tensor.name).dump(), tensor.dtype, Json(tensor.shape).dump(),
                        tensor.begin, tensor.end);
  }
  json += '}';
  json.resize(RoundUp(json.size(), 8), ' ');
  if (json.size() > kMaxHeaderBytes) {
    return Invalid("the header would have {} bytes; the format's limit is {}", json.size(),
                   kMaxHeaderBytes);
  }
  std::string length;
  AppendLittle(uint64_t{json.size()}, length);
  return length + json;
}

}  // namespace tensorkeep::formats::safetensors
