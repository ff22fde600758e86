// Running a helper program, with a bound on its time and on its output.
#pragma once

#include <chrono>
#include <stop_token>
#include <string>

#include "core/base/status.h"

namespace tensorkeep::server {

// Runs `command` with /bin/sh, and returns its standard output if it exits with 0. On a timeout or
// a stop it is killed, along with the processes that it started. Its standard error is discarded,
// and no error repeats the command or the output, since any of them may hold a secret.
StatusOr<std::string> OutputOfCommand(const std::string& command, std::chrono::seconds timeout,
                                      const std::stop_token& stop);

}  // namespace tensorkeep::server
