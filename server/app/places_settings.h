// The settings that say where the catalog and the objects are.
#pragma once

#include <vector>

#include "core/config/setting.h"
#include "server/app/storage.h"

namespace tensorkeep::server {

// They point into `places`.
std::vector<Setting> SettingsOf(Places& places);

// The region, the endpoint and the authorities that Amazon's tools would take.
Status ApplyAwsVariables(Places& places);

}  // namespace tensorkeep::server
