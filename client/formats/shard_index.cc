#include "client/formats/shard_index.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <nlohmann/json.hpp>

#include "client/formats/impostors.h"
#include "client/formats/json_error.h"
#include "core/base/text.h"
#include "core/manifest/check.h"

namespace tensorkeep::formats {
namespace {

constexpr uint64_t kMaxIndexBytes = 256 * kMiB;

// Pairs of stems that differ by format: a PyTorch file's, then a safetensors file's. The accelerate
// library also uses the first pair, and may append a number.
constexpr std::pair<std::string_view, std::string_view> kStems[] = {
    {"pytorch_model", "model"},
    {"open_clip_pytorch_model", "open_clip_model"},
};

std::string ExchangeStem(const std::string& stem, std::string_view from, std::string_view to) {
  const bool matches = stem.starts_with(from) &&
                       stem.find_first_not_of("_0123456789", from.size()) == std::string::npos;
  return matches ? std::string(to) + stem.substr(from.size()) : stem;
}

// Removes a shard's number, such as "-00001-of-00002", from `name`.
void EraseShardNumber(std::string& name) {
  constexpr std::string_view kDigits = "0123456789";
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == std::string::npos || of == 0) return;
  const size_t begin = name.find_last_not_of(kDigits, of - 1);
  const size_t end = std::min(name.find_first_not_of(kDigits, of + kOf.size()), name.size());
  if (begin < of - 1 && name[begin] == '-') name.erase(begin, end - begin);
}

// Collects the "weight_map" and skips the rest. It parses as a stream, so deep nesting builds no
// tree.
class WeightMapReader final : public nlohmann::json::json_sax_t {
 public:
  bool key(std::string& key) override {
    if (depth_ == 1) in_weight_map_ = key == "weight_map";
    found_ |= in_weight_map_;
    key_ = std::move(key);
    return true;
  }
  bool string(std::string& value) override {
    if (!in_weight_map_ || depth_ != 2) return Other();
    const std::string shard = Path(value).lexically_normal();
    if (!CheckFilePath(shard).ok())
      error_ = Invalid("the path {} leaves the folder, or is not one", Quoted(value));
    index_[shard].push_back(key_);
    return error_.ok();
  }
  bool start_object(size_t /*size*/) override { return depth_++ < 2 || Other(); }
  bool start_array(size_t /*size*/) override { return ++depth_ > 0 && Other(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool null() override { return Other(); }
  bool boolean(bool /*value*/) override { return Other(); }
  bool number_integer(int64_t /*value*/) override { return Other(); }
  bool number_unsigned(uint64_t /*value*/) override { return Other(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return Other(); }
  bool binary(binary_t& /*value*/) override { return Other(); }
  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    error_ = Invalid("it is not valid JSON: {}", DescribeJsonError(error.what()));
    return false;
  }

  StatusOr<ShardIndex> Take() {
    TK_RETURN_IF_ERROR(error_);
    if (!found_) return Invalid("it has no \"weight_map\"");
    return std::move(index_);
  }

 private:
  bool Other() {
    if (in_weight_map_)
      error_ = Invalid("the \"weight_map\" must map names to files, and {} does not", Quoted(key_));
    return error_.ok();
  }

  int64_t depth_ = 0;
  bool in_weight_map_ = false;
  bool found_ = false;
  std::string key_;
  ShardIndex index_;
  Status error_;
};

}  // namespace

bool IsShardIndexName(const Path& path) {
  // Also matches a variant's index, such as model.safetensors.index.fp16.json.
  const std::string name = absl::AsciiStrToLower(path.filename().string());
  return name.ends_with(".json") && (name.find(".safetensors.index.") != std::string::npos ||
                                     name.find(".bin.index.") != std::string::npos);
}

ModelFileName ModelFileName::Of(const Path& path) {
  constexpr std::string_view kIndexMark = ".index";
  std::string name = path.filename();
  std::string variant;
  if (const size_t mark = name.rfind(kIndexMark); mark != name.npos && IsShardIndexName(path)) {
    variant = name.substr(mark + kIndexMark.size());
    variant.resize(std::min(variant.size(), variant.rfind('.')));
    name.resize(mark);
  }
  EraseShardNumber(name);
  const std::string whole_stem = Path(name).stem();
  const size_t dot = std::min(whole_stem.find('.'), whole_stem.size());
  return {whole_stem.substr(0, dot), whole_stem.substr(dot) + variant, Path(name).extension()};
}

ModelFileName ModelFileName::AsSafetensors() const {
  ModelFileName name = {stem, variant, ".safetensors"};
  for (const auto& [torch, safe] : kStems) name.stem = ExchangeStem(name.stem, torch, safe);
  return name;
}

ModelFileName ModelFileName::AsTorch() const {
  ModelFileName name = {stem, variant, ".bin"};
  for (const auto& [torch, safe] : kStems) name.stem = ExchangeStem(name.stem, safe, torch);
  return name;
}

std::string ModelFileName::File(std::string_view number) const {
  return fmt::format("{}{}{}{}", stem, variant, number, extension);
}

std::string ModelFileName::Index() const {
  return fmt::format("{}{}.index{}.json", stem, extension, variant);
}

std::vector<std::string> NamesPreferredTo(const Path& index) {
  const ModelFileName own = ModelFileName::Of(index);
  const ModelFileName safe = own.AsSafetensors();
  if (own.extension == safe.extension) return {own.File()};
  return {own.File(), safe.File(), safe.Index()};
}

StatusOr<ShardIndex> ParseShardIndex(const Input& file) {
  if (file.size() > kMaxIndexBytes) return Invalid("an index may have at most 256 MiB");
  TK_ASSIGN_OR_RETURN(const std::string text, ReadUpTo(file, 0, file.size()));
  if (const auto impostor = FindImpostor(std::string_view(text).substr(0, 64)))
    return Invalid("it is {}", impostor->description);
  if (text.substr(0, 4).find('\0') != std::string::npos) {
    return Invalid(
        "it is in UTF-16 or UTF-32, which model loaders do not read either; save it as UTF-8");
  }
  WeightMapReader reader;
  nlohmann::json::sax_parse(text, &reader);
  return reader.Take();
}

std::string SerializeShardIndex(const ShardIndex& index, uint64_t total_bytes) {
  nlohmann::json json = {{"metadata", {{"total_size", total_bytes}}}};
  for (const auto& [shard, names] : index) {
    for (const std::string& name : names) json["weight_map"][name] = shard;
  }
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace tensorkeep::formats
