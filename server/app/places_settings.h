// The settings that say where the catalog and the objects are.
#pragma once

#include <vector>

#include "core/config/setting.h"
#include "server/app/storage.h"

namespace tensorkeep::server {

// The results point into `places`, which must outlive them.
std::vector<Setting> SettingsOf(Places& places);

// Reads the region, the endpoint and the certificate authorities from the environment variables of
// Amazon's tools.
Status ApplyAwsVariables(Places& places);

}  // namespace tensorkeep::server
