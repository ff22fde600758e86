#include "server/web/layers.h"

#include <algorithm>
#include <map>

#include "core/base/quantity.h"
#include "core/manifest/manifest.h"

namespace tensorkeep::server {
namespace {

// Returns the name up to and including its first numeric part or, if it has none, up to its last
// dot.
std::string_view LayerOf(std::string_view name) {
  for (size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + 1) {
    end = name.find('.', begin);
    if (ParseUnsigned(name.substr(begin, end - begin))) return name.substr(0, end);
  }
  return name.substr(0, name.rfind('.'));
}

}  // namespace

std::vector<Layer> SizeByLayer(const v1::Manifest& manifest, std::span<const v1::BlobStats> stats,
                               size_t most) {
  std::map<std::string_view, Layer> by_name;
  for (const Entry& entry : ListEntries(manifest)) {
    if (!entry.is_owner) continue;
    Layer& layer = by_name[LayerOf(entry.name)];
    layer.bytes += BlobBytes(BlobAt(manifest, entry.blob));
    ++layer.tensor_count;
    if (!stats.empty()) layer.nan_count += stats[entry.blob].nan_count();
  }

  std::vector<Layer> layers;
  for (auto& [name, layer] : by_name) {
    layer.name = name;
    layers.push_back(std::move(layer));
  }
  std::ranges::stable_sort(layers, std::greater(), &Layer::bytes);
  for (; layers.size() > most; layers.pop_back()) {
    Layer& rest = layers[most - 1];
    rest = {"", rest.bytes + layers.back().bytes, rest.tensor_count + layers.back().tensor_count,
            rest.nan_count + layers.back().nan_count};
  }
  return layers;
}

}  // namespace tensorkeep::server
