// Keeping a lease alive for as long as its holder lives.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

namespace tensorkeep {

class Connection;

// How often an upload is renewed. A new job treats an upload that has been silent for ten seconds
// as dead.
inline constexpr std::chrono::milliseconds kHeartbeat{2000};

// Starts a thread that renews the lease at least every `longest_period`, until the thread is
// destroyed or the lease is gone.
std::jthread KeepLease(std::shared_ptr<Connection> connection, std::string id,
                       uint32_t lease_seconds,
                       std::chrono::milliseconds longest_period = std::chrono::milliseconds::max());

}  // namespace tensorkeep
