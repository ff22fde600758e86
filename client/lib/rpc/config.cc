#include "client/lib/rpc/config.h"

#include <absl/strings/match.h>

#include "core/base/text.h"
#include "core/config/address.h"
#include "core/config/toml_file.h"
#include "core/wire/stream.h"

namespace tensorkeep {
namespace {

// Setting `token` clears `token-file` and vice versa, so that the one that is set last wins.
std::vector<Setting> SettingsOf(Credentials& to) {
  const auto either = [](std::string& field, std::string& other) {
    return [&](std::string_view text) {
      other.clear();
      return Into(field)(text);
    };
  };
  return {
      {"token-file", "FILE", "", either(to.token_file, to.token)},
      {"token", "TOKEN", "", either(to.token, to.token_file)},
      {"tls", "", "", Into(to.tls)},
      {"tls-ca", "FILE", "", Into(to.tls_ca)},
      {"tls-cert", "FILE", "", Into(to.tls_cert)},
      {"tls-key", "FILE", "", Into(to.tls_key)},
      {"insecure", "", "", Into(to.insecure)},
  };
}

StatusOr<TransportChoice> ParseTransport(std::string_view text) {
  if (absl::EqualsIgnoreCase(std::string(text), "auto")) return TransportChoice::kAuto;
  if (absl::EqualsIgnoreCase(std::string(text), "grpc")) return TransportChoice::kGrpc;
  return Invalid("{} is neither auto nor grpc", Quoted(text));
}

Setting TransportSetting(std::optional<TransportChoice>& to) {
  return {"transport", "CHOICE", "", Into(to, ParseTransport)};
}

Status CheckAddresses(const std::string& list) {
  const std::vector<std::string> addresses = SplitAddresses(list);
  for (const std::string& address : addresses) TK_RETURN_IF_ERROR(CheckAddress(address));
  return addresses.empty() ? CheckAddress(list) : OkStatus();
}

// Returns the configuration file's path, or an empty path if there is none.
Path FindConfigFile(const std::string& given) {
  if (!given.empty()) return given;
  if (std::string named = Variable("TENSORKEEP_CONFIG"); !named.empty()) return named;
  const std::string xdg = Variable("XDG_CONFIG_HOME");
  const Path usual =
      (xdg.empty() ? Path(Variable("HOME") + "/.config") : Path(xdg)) / "tensorkeep/client.toml";
  return Os::Real().Stat(usual).ok() ? usual : Path();
}

struct ConfigFile {
  std::string default_server{wire::kDefaultAddress};
  std::optional<TransportChoice> transport;
  std::map<std::string, Credentials> by_server;
};

StatusOr<ConfigFile> ReadConfigFile(const std::string& given) {
  ConfigFile file;
  const Path path = FindConfigFile(given);
  if (path.empty()) return file;
  TK_ASSIGN_OR_RETURN(const std::vector<TomlTable> tables, ReadTomlFile(path));
  for (const TomlTable& table : tables) {
    Credentials credentials;
    std::vector<Setting> settings = SettingsOf(credentials);
    if (table.name.empty()) {
      settings.push_back(TransportSetting(file.transport));
      settings.push_back({"server", "HOST:PORT", "", [&](std::string_view text) {
                            file.default_server = text;
                            return CheckAddresses(file.default_server);
                          }});
    } else if (const Status named = CheckAddresses(table.name); !named.ok()) {
      return table.ErrorAt(table.line,
                           MessageOf(Annotate(named, "a table is named after a server")));
    }
    TK_RETURN_IF_ERROR(table.Apply(settings));
    file.by_server[table.name.empty() ? file.default_server : table.name] = credentials;
  }
  return file;
}

}  // namespace

StatusOr<ClientOptions> Configured(ClientOptions options) {
  if (options.server.empty()) {
    const Setting server = {"server", "HOST:PORT", "", Into(options.server)};
    TK_RETURN_IF_ERROR(ApplyEnvironment("TENSORKEEP_", {&server, 1}));
  }
  if (!options.transport) {
    const Setting transport = TransportSetting(options.transport);
    TK_RETURN_IF_ERROR(ApplyEnvironment("TENSORKEEP_", {&transport, 1}));
  }
  if (!options.server.empty() && options.credentials) return options;
  TK_ASSIGN_OR_RETURN(ConfigFile file, ReadConfigFile(options.config_file));
  if (options.server.empty()) options.server = file.default_server;
  if (!options.transport) options.transport = file.transport;
  if (options.credentials) return options;
  options.credentials = file.by_server[options.server];
  TK_RETURN_IF_ERROR(ApplyEnvironment("TENSORKEEP_", SettingsOf(*options.credentials)));
  return options;
}

StatusOr<Credentials> CredentialsInFile(const std::string& config_file, const std::string& server) {
  TK_ASSIGN_OR_RETURN(ConfigFile file, ReadConfigFile(config_file));
  return file.by_server[server];
}

}  // namespace tensorkeep
