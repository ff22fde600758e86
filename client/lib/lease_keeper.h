// Keeping a lease alive for as long as its holder lives.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <thread>

namespace tensorkeep {

class Connection;

// Renews until the thread is destroyed, or the lease is gone.
std::jthread KeepLease(std::shared_ptr<Connection> connection, std::string id,
                       uint32_t lease_seconds);

}  // namespace tensorkeep
