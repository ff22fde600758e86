// The files of server/web/page.
#pragma once

#include <map>
#include <string>

namespace tensorkeep::server {

// Returns each file's contents, by name.
std::map<std::string, std::string> PageFiles();

}  // namespace tensorkeep::server
