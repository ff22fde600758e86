#include "client/transfer/files/unread.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "client/formats/foreign.h"
#include "client/formats/format.h"
#include "client/formats/uninterpreted.h"
#include "core/base/text.h"

namespace tensorkeep {

StatusOr<std::vector<std::string>> FindUnreadFiles(const Source& source,
                                                   std::span<const formats::PushedFilePtr> files) {
  constexpr size_t kFilesPerRead = 1024;
  std::vector<const formats::PushedFile*> plain;
  for (const formats::PushedFilePtr& pushed : files) {
    if (pushed->file().format().empty() && pushed->size() > 0) plain.push_back(pushed.get());
  }
  std::vector<std::string> descriptions;
  for (size_t first = 0; first < plain.size(); first += kFilesPerRead) {
    std::vector<std::string> heads(std::min(kFilesPerRead, plain.size() - first));
    std::vector<Fill> fills;
    for (size_t i = 0; i < heads.size(); ++i) {
      const v1::FileRange& range = *plain[first + i]->ranges()[0];
      heads[i].resize(std::min(range.size(), formats::kHeadBytes));
      fills.push_back({SelectionOf(range), AsMutableBytes(heads[i])});
    }
    TK_RETURN_IF_ERROR(source.Read(fills, kCanonicalOrder));
    for (size_t i = 0; i < heads.size(); ++i) {
      const std::string& path = plain[first + i]->file().path();
      if (const auto what = formats::DescribePossibleWeights(path, heads[i]))
        descriptions.push_back(fmt::format("{} ({})", Quoted(path), *what));
    }
  }
  return descriptions;
}

std::string DescribeWithFile(const v1::File& file, const v1::Uninterpreted& thing) {
  if (thing.name().empty()) return fmt::format("{} in {}", thing.what(), Quoted(file.path()));
  return fmt::format("{} ({}) in {}", Quoted(thing.name()), thing.what(), Quoted(file.path()));
}

StatusOr<std::vector<std::string>> FindUnreadWeights(const Source& source) {
  TK_ASSIGN_OR_RETURN(std::vector<std::string> descriptions,
                      FindUnreadFiles(source, formats::PushedFile::AllOf(source)));
  for (const v1::File& file : source.manifest().files()) {
    for (const v1::Uninterpreted& thing : file.uninterpreted()) {
      if (formats::MayHoldWeights(thing)) descriptions.push_back(DescribeWithFile(file, thing));
    }
  }
  return descriptions;
}

std::string JoinDescriptions(std::span<const std::string> descriptions) {
  constexpr size_t kMostNamed = 16;
  const size_t named = std::min(descriptions.size(), kMostNamed);
  return fmt::format(
      "{}{}", fmt::join(descriptions.first(named), ", "),
      named < descriptions.size() ? fmt::format(" and {} more", descriptions.size() - named) : "");
}

}  // namespace tensorkeep
