// The options of the client's calls.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "tensorkeep/v1/manifest.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

struct Credentials {
  // Of these two, the first that is set counts.
  std::string token;
  std::string token_file;
  // Any of the PEM files below turns it on too.
  bool tls = false;
  // Who may sign the server's certificate. Empty means the system's authorities.
  std::string tls_ca;
  // For a server that asks for a certificate.
  std::string tls_cert;
  std::string tls_key;
  // Send the token beyond loopback even without TLS.
  bool insecure = false;

  bool uses_tls() const { return tls || !tls_ca.empty() || !tls_cert.empty(); }
};

struct ClientOptions {
  // HOST:PORT, or several with commas between them; a name stands for all of its addresses. Empty
  // means $TENSORKEEP_SERVER, or the configuration's, or else 127.0.0.1:7470.
  std::string server;
  // How many segments, or parts of a load, one call moves at a time.
  int parallelism = 4;
  // How long a call keeps trying while the server cannot be reached: before it has ever answered
  // this client, and after. A server that answers "busy" is waited for without limit.
  std::chrono::milliseconds connect_for = std::chrono::seconds(2);
  std::chrono::milliseconds retry_for = std::chrono::seconds(60);
  // Empty means those of the environment and of the configuration file.
  std::optional<Credentials> credentials;
  // Empty means $TENSORKEEP_CONFIG, or ~/.config/tensorkeep/client.toml if there is one.
  std::string config_file;
};

struct Progress {
  uint64_t done_bytes;
  uint64_t total_bytes;
};

// Watching and stopping a long call.
struct Control {
  // Called from the client's threads, one at a time, with `done_bytes` growing. Should be quick.
  std::function<void(Progress)> on_progress;
  // A stop makes the call return CANCELLED soon. A cancelled save leaves nothing behind.
  std::stop_token stop;
};

struct SaveOptions {
  struct StoreAs {
    // Over blobs' names, as in the shell; "*" also matches dots and slashes.
    std::string glob;
    v1::Dtype dtype;
  };

  // Replace the checkpoint at this step, which goes to the trash, or move this tag.
  bool overwrite = false;
  // First abort the run's other uploads, alive or not.
  bool abort_older = false;
  // Empty means as the project is configured.
  std::optional<bool> compress;
  // Keeps the float32 tensors that match as bfloat16, which loses precision. A pattern that
  // matches no float32 tensor is an error.
  std::vector<StoreAs> store_as;
  // Send only the chunks that differ from those of a base: this checkpoint of the same project, or
  // by default the run's latest.
  bool reuse = true;
  std::string base;
  std::map<std::string, double> metrics;
  Control control;

  // Recorded with the checkpoint, beside this machine's name and the user's.
  std::map<std::string, std::string> notes;
  // Zero means the number of writers.
  uint32_t world_size = 0;
  // The checkpoint that this one comes from: PROJECT/RUN@STEP, and its id.
  std::string parent;
  std::string parent_id;
  // The step to take if the name has none and the run is empty, in place of 1.
  std::optional<uint64_t> first_step;
  // A training job's terms: conditional commits, branches and its own retention policy.
  std::optional<v1::Job> job;

  // For Client::Save. If the same user on this machine was killed in the middle of the same save,
  // goes on where that stopped. What it had sent is compared with the source, and not sent again.
  bool resume = false;
};

}  // namespace tensorkeep
