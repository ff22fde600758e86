#include "server/objects/s3/keys/subprocess.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

#include <absl/cleanup/cleanup.h>

#include "core/base/bytes.h"

namespace tensorkeep::server {
namespace {

Status CannotRun(int error) {
  return Invalid("cannot run it: {}", std::generic_category().message(error));
}

// The child leads a process group of its own, and inherits none of the server's blocked or ignored
// signals.
StatusOr<pid_t> Spawn(const std::string& command, int output_fd) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output_fd, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
#if __GLIBC_PREREQ(2, 34)
  // Libraries open some descriptors without O_CLOEXEC.
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
#endif

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const char* const words[] = {"sh", "-c", command.c_str(), nullptr};
  pid_t child = 0;
  const int error =
      posix_spawn(&child, "/bin/sh", &files, &attributes, const_cast<char* const*>(words), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return CannotRun(error);
  return child;
}

Status CheckExit(int status) {
  constexpr int kShellFoundNoProgram = 127;
  if (!WIFEXITED(status)) return Invalid("it was ended by signal {}", WTERMSIG(status));
  if (WEXITSTATUS(status) == 0) return OkStatus();
  if (WEXITSTATUS(status) == kShellFoundNoProgram) return Invalid("its program was not found");
  return Invalid("it exited with {}; run it by hand to see why", WEXITSTATUS(status));
}

}  // namespace

StatusOr<std::string> OutputOfCommand(const std::string& command, std::chrono::seconds timeout,
                                      const std::stop_token& stop) {
  constexpr int kPollMs = 10;
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return CannotRun(errno);
  // The parent keeps the write end open too, and does not wait for EOF. The output ends when the
  // child exits, even if it has left a daemon that holds the pipe.
  const absl::Cleanup close_pipe = [&] {
    for (const int end : ends) close(end);
  };
  TK_ASSIGN_OR_RETURN(const pid_t child, Spawn(command, ends[1]));

  const auto give_up = std::chrono::steady_clock::now() + timeout;
  std::string output;
  int status = 0;
  pid_t ended = 0;
  while (output.size() <= kMiB && !stop.stop_requested() &&
         std::chrono::steady_clock::now() < give_up) {
    if (ended == 0) ended = waitpid(child, &status, WNOHANG);
    pollfd readable = {.fd = ends[0], .events = POLLIN};
    if (poll(&readable, 1, ended == 0 ? kPollMs : 0) > 0) {
      std::array<char, 4096> bytes{};
      const ssize_t size = read(ends[0], bytes.data(), bytes.size());
      if (size > 0) output.append(bytes.data(), size);
    } else if (ended != 0) {
      TK_RETURN_IF_ERROR(CheckExit(status));
      return output;
    }
  }
  if (ended == 0) {
    kill(-child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  }
  if (output.size() > kMiB) return Invalid("it printed more than 1 MiB");
  return Invalid("it did not finish within {} s, and was killed", timeout.count());
}

}  // namespace tensorkeep::server
