// Keeping a lease alive for as long as its holder lives.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

namespace tensorkeep {

class Connection;

// An upload is renewed this often, since a new job takes one that is silent for ten seconds
// to be dead.
inline constexpr std::chrono::milliseconds kHeartbeat{2000};

// Renews, at least every `longest_period`, until the thread is destroyed or the lease is gone.
std::jthread KeepLease(std::shared_ptr<Connection> connection, std::string id,
                       uint32_t lease_seconds,
                       std::chrono::milliseconds longest_period = std::chrono::milliseconds::max());

}  // namespace tensorkeep
