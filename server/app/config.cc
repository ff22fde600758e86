#include "server/app/config.h"

#include <absl/strings/ascii.h>

#include "core/base/quantity.h"
#include "core/base/secret.h"
#include "core/base/text.h"
#include "core/config/address.h"
#include "core/config/toml_file.h"
#include "server/app/places_settings.h"
#include "server/rpc/log.h"

namespace tensorkeep::server {
namespace {

StatusOr<std::string> ParseListen(std::string_view text) {
  TK_RETURN_IF_ERROR(CheckAddress(text));
  return std::string(text);
}

StatusOr<std::chrono::seconds> ParseLease(std::string_view text) {
  TK_ASSIGN_OR_RETURN(const std::chrono::seconds lease, ParseDuration(text));
  if (lease.count() == 0) return Invalid("the lease must be at least 1s");
  return lease;
}

StatusOr<uint64_t> ParseSegmentSize(std::string_view text) {
  TK_ASSIGN_OR_RETURN(const uint64_t size, ParseSize(text));
  if (size < kMiB || size > kMaxSegmentBytes) return Invalid("it must be from 1MiB to 64MiB");
  return size;
}

// The error omits the text, since it may be the token itself.
StatusOr<std::string> ParseTokenHash(std::string_view text) {
  std::string hash = absl::AsciiStrToLower(std::string(text));
  if (!IsHashOfSecret(hash))
    return Invalid(
        "it must be 64 hex digits, not the token; `tensorkeep-server new-token` makes both");
  if (hash == HashOfSecret("")) return Invalid("that is the hash of an empty token");
  return hash;
}

Status ApplyFile(const std::string& file, std::span<const Setting> settings) {
  TK_ASSIGN_OR_RETURN(const std::vector<TomlTable> tables, ReadTomlFile(file));
  if (tables.size() == 1) return tables[0].Apply(settings);
  return tables[1].ErrorAt(tables[1].line, fmt::format("unknown table {}; this file has only keys",
                                                       Quoted(tables[1].name)));
}

}  // namespace

std::vector<Setting> Config::Describe() {
  const Setting own[] = {
      {"listen", "HOST:PORT", "Where to serve; port 0 takes any (default 127.0.0.1:7470)",
       Into(rpc.listen, ParseListen)},
      {"http", "HOST:PORT",
       "Where to serve the page, the metrics and the probes (default: nowhere)",
       Into(http, ParseListen)},
      {"capacity", "SIZE", "The most to store (default: all that the disk has free)",
       Into(store.capacity_bytes, ParseSize)},
      {"tls-cert", "FILE", "The server's certificate chain, as PEM", Into(rpc.tls.certificate)},
      {"tls-key", "FILE", "Its private key, as PEM", Into(rpc.tls.key)},
      {"tls-client-ca", "FILE", "Admit only clients with a certificate from these authorities",
       Into(rpc.tls.client_authorities)},
      {"admin-token-sha256", "HEX",
       "The hash of the administrator's token; with it, every call needs a token",
       Into(admin_token_sha256, ParseTokenHash)},
      {"insecure", "",
       "Allow other users without tokens, and addresses beyond loopback without tokens or TLS",
       Into(insecure)},
      {"lease", "TIME",
       "How long a silent client keeps its upload, or its hold on a checkpoint (default 5m)",
       Into(store.lease, ParseLease)},
      {"trash-for", "TIME",
       "How long a removed checkpoint can be undeleted; 0 for no trash (default 24h)",
       Into(store.trash_for, ParseDuration)},
      {"drain", "TIME", "How long running calls may go on after SIGTERM (default 20s)",
       Into(rpc.drain, ParseDuration)},
      {"segment-size", "SIZE",
       "The size of a segment, which is synced and retried as a whole (default 64MiB)",
       Into(store.segment_bytes, ParseSegmentSize)},
      {"direct-reads", "",
       "Always read objects past the page cache; with =false, never (default: the first time)",
       Into(places.direct_reads)},
      {"cache-memory", "SIZE",
       "The memory for the manifests and indexes of checkpoints in use (default 512MiB)",
       Into(store.cache_bytes, ParseSize)},
      {"recheck-after", "TIME",
       "A save checks a chunk that it reuses, unless that was done this recently (default 0)",
       Into(store.recheck_after, ParseDuration)},
      {"scrub-every", "TIME", "How often each checkpoint is verified; 0 for never (default 7d)",
       Into(store.scrub_every, ParseDuration)},
      {"scrub-rate", "SIZE", "The most that the scrub reads in a second (default 50MB)",
       Into(store.scrub_bytes_per_second, ParseSize)},
      {"log-level", "LEVEL", "debug, info, warn or error (default info)",
       Into(log_level, ParseLogLevel)},
      {"log-format", "FORMAT", "text or json (default text)", Into(log_format, ParseLogFormat)},
  };
  std::vector<Setting> settings = SettingsOf(places);
  settings.insert(settings.end(), std::begin(own), std::end(own));
  return settings;
}

StatusOr<Config> Config::Load(const std::string& file,
                              const std::map<std::string, std::string>& flags) {
  Config config;
  const std::vector<Setting> settings = config.Describe();
  const Status aws_variables = ApplyAwsVariables(config.places);
  if (!file.empty()) TK_RETURN_IF_ERROR(ApplyFile(file, settings));
  TK_RETURN_IF_ERROR(ApplyEnvironment("TENSORKEEP_SERVER_", settings));
  for (const Setting& setting : settings) {
    if (const auto flag = flags.find(setting.name); flag != flags.end())
      TK_RETURN_IF_ERROR(Annotate(setting.set(flag->second), "--" + setting.name));
  }

  if (config.places.data.empty()) return Invalid("name the store's folder with --data DIR");
  if (!config.places.has_local_objects()) TK_RETURN_IF_ERROR(aws_variables);
  TK_RETURN_IF_ERROR(config.rpc.tls.CheckIsComplete());
  return config;
}

Status Config::CheckExposure() const {
  if (insecure || (rpc.tls.in_use() && !admin_token_sha256.empty())) return OkStatus();
  for (const std::string& address : {rpc.listen, http}) {
    if (address.empty() || IsLoopback(address)) continue;
    return Invalid(
        "{} is beyond loopback, and needs {}tokens (--admin-token-sha256); or give --insecure, on "
        "a network that you trust",
        address, rpc.tls.in_use() ? "" : "TLS (--tls-cert, --tls-key) and ");
  }
  return OkStatus();
}

}  // namespace tensorkeep::server
