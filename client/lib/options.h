// The options of the client's calls.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "tensorkeep/v1/manifest.pb.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

class Source;

struct Credentials {
  // The bearer token, or the path of a file that holds it. `token` takes precedence.
  std::string token;
  std::string token_file;
  // Whether to connect with TLS. Setting `tls_ca` or `tls_cert` also turns TLS on.
  bool tls = false;
  // A PEM file of the certificate authorities that may sign the server's certificate. If empty, the
  // system's are used.
  std::string tls_ca;
  // PEM files of the client's certificate and private key, for a server that requires mutual TLS.
  std::string tls_cert;
  std::string tls_key;
  // Allows sending the token without TLS to an address other than loopback.
  bool insecure = false;

  bool uses_tls() const { return tls || !tls_ca.empty() || !tls_cert.empty(); }
};

enum class TransportChoice : uint8_t {
  // Take the shortcuts that the server offers to clients on its own host.
  kAuto,
  // Move all data over gRPC.
  kGrpc,
};

struct ClientOptions {
  // HOST:PORT, or several separated by commas. A host name stands for all of its addresses. If
  // empty, the client uses $TENSORKEEP_SERVER, then the configuration file's server, then
  // 127.0.0.1:7470.
  std::string server;
  // How many segments a save sends, or how many reads a load makes, in parallel. On a link with a
  // long delay, the client makes up to four times as many.
  int parallelism = 4;
  // How long a call retries while the server is unreachable. `connect_for` applies until the server
  // has first answered this client, and `retry_for` after that. A call that is answered "busy" is
  // retried without a time limit.
  std::chrono::milliseconds connect_for = std::chrono::seconds(2);
  std::chrono::milliseconds retry_for = std::chrono::seconds(60);
  // If unset, the credentials come from the environment and the configuration file.
  std::optional<Credentials> credentials;
  // The configuration file. If empty, the client uses $TENSORKEEP_CONFIG, or else
  // ~/.config/tensorkeep/client.toml if it exists.
  std::string config_file;
  // If unset, the choice comes from the environment, then from the configuration file, and
  // otherwise is kAuto. The file is not read if `server` and `credentials` are both set.
  std::optional<TransportChoice> transport;
};

struct Progress {
  uint64_t done_bytes;
  uint64_t total_bytes;
};

// Progress reporting and cancellation for a long call.
struct Control {
  // Called from the client's threads, never concurrently. `done_bytes` never decreases. The
  // callback should return quickly.
  std::function<void(Progress)> on_progress;
  // Requesting a stop makes the call return CANCELLED soon. A cancelled save aborts its upload,
  // unless the commit has already taken effect.
  std::stop_token stop;
};

struct SaveOptions {
  struct StoreAs {
    // A shell pattern over blob names, in which "*" also matches dots and slashes.
    std::string glob;
    v1::Dtype dtype;
  };

  // Allows the save to replace the checkpoint at its step, which goes to the trash, or to move an
  // existing tag.
  bool overwrite = false;
  // Aborts the run's other uploads first, even those whose writers are still alive.
  bool abort_older = false;
  // Whether to compress the data. If unset, the project's setting applies.
  std::optional<bool> compress;
  // Whether to store chunks as their differences from those of the base, where that is smaller.
  // This also compresses, unless `compress` is false. If unset, the project's setting applies.
  std::optional<bool> delta;
  // Stores the matching float32 tensors as bfloat16, which loses precision. A pattern that matches
  // no float32 tensor is an error.
  std::vector<StoreAs> store_as;
  // With `reuse`, a save sends only the chunks that its base lacks. `base` names a checkpoint of
  // the same project; if it is empty, the base is the run's latest checkpoint.
  bool reuse = true;
  std::string base;
  std::map<std::string, double> metrics;
  Control control;

  // Free-form text that is recorded with the checkpoint, along with the host name and the user
  // name.
  std::map<std::string, std::string> notes;
  // The number of ranks in the job, which is recorded with the checkpoint. Zero means the number of
  // writers.
  uint32_t world_size = 0;
  // The name (PROJECT/RUN@STEP) and id of the checkpoint that this one derives from.
  std::string parent;
  std::string parent_id;
  // The step to use if the name has none and the run is empty. The default is 1.
  std::optional<uint64_t> first_step;
  // The options of a training job: conditional commits, branches and its own retention policy.
  std::optional<v1::Job> job;

  // Makes Client::Save resume an upload of the same save that this user on this machine left behind
  // when it was killed. Segments that were already stored are checked against the source and not
  // sent again. If one differs, the save starts over.
  bool resume = false;
  // The id of a checkpoint of the same project whose shards the manifest has too, and leaves out.
  // The save fails with NOT_FOUND if that checkpoint is gone, or the server is too old for this.
  std::string shards_from;
  // The values that this writer saved last, under the same names. With them, a save that stores
  // deltas sends only differences. Any that are not the base's are noticed, and merely not used.
  std::shared_ptr<const Source> previous;
};

// One process of a job, which opens a checkpoint to restore its own state.
struct RankOfJob {
  uint32_t rank = 0;
  uint32_t world_size = 1;
  // Whether to hold the checkpoint open. It is enough if one rank does, for as long as any reads.
  bool holds_lease = true;
};

}  // namespace tensorkeep
