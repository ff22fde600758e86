#include "server/access/filters.h"

#include <algorithm>

namespace tensorkeep::server {
namespace {

template <typename Item>
void KeepReadable(const Caller& caller, google::protobuf::RepeatedPtrField<Item>& items,
                  const std::string& (Item::*name)() const) {
  const auto is_hidden = [&](const Item& item) { return !caller.MayRead((item.*name)()); };
  items.erase(std::remove_if(items.begin(), items.end(), is_hidden), items.end());
}

}  // namespace

bool FilterList(const Caller& caller, v1::ListResponse& page) {
  KeepReadable(caller, *page.mutable_checkpoints(), &v1::CheckpointInfo::name);
  return page.ByteSizeLong() > 0;
}

bool FilterUsage(const Caller& caller, v1::GetUsageResponse& page) {
  KeepReadable(caller, *page.mutable_projects(), &v1::ProjectUsage::project);
  KeepReadable(caller, *page.mutable_runs(), &v1::RunUsage::name);
  return page.ByteSizeLong() > 0;
}

bool FilterUpload(const Caller& caller, v1::ListUploadsResponse& upload) {
  return caller.MayRead(upload.name());
}

}  // namespace tensorkeep::server
