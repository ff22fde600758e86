// What a command of the CLI is. Commands describe their parameters as data, and main.cc alone
// parses.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "client/lib/client.h"

namespace tensorkeep::cli {

struct Parameter {
  // "PATH" is a required positional, "[PATH]" an optional one, "--flag" an option. A trailing "..."
  // lets it repeat.
  std::string name;
  std::string help;
  // What an option takes, such as "SIZE", or "N METRIC" for two words. Empty for a switch.
  std::string value{};
};

// One run of a command. Parameters are looked up by their names, without brackets or dots.
struct Invocation {
  bool Has(const std::string& name) const { return arguments.contains(name); }
  std::vector<std::string> All(const std::string& name) const {
    return Has(name) ? arguments.at(name) : std::vector<std::string>();
  }
  std::string Get(const std::string& name, const std::string& absent = "") const {
    return Has(name) ? arguments.at(name).front() : absent;
  }

  // Returns the parsed value, or nullopt if the parameter is absent. A value that `parse` refuses
  // is a usage error.
  template <typename T>
  StatusOr<std::optional<T>> Parse(const std::string& name,
                                   StatusOr<T> (*parse)(std::string_view)) const;

  std::map<std::string, std::vector<std::string>> arguments;
  Client client;
  bool json;
  std::stop_token stop;
  // Those that `client` was made with.
  ClientOptions client_options;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters;
  // Example command lines, without the leading "tensorkeep ".
  std::vector<std::string> examples;
  Status (*run)(const Invocation&);
};

std::vector<Command> AllCommands();

// Marks an error as a mistake in the command line, which exits with code 2.
Status UsageError(Status status);
int ExitCodeOf(const Status& status);

// Parsers for Invocation::Parse.
StatusOr<uint64_t> ParsePositive(std::string_view text);
StatusOr<v1::ByteOrder> ParseByteOrder(std::string_view text);

template <typename T>
StatusOr<std::optional<T>> Invocation::Parse(const std::string& name,
                                             StatusOr<T> (*parse)(std::string_view)) const {
  if (!Has(name)) return std::nullopt;
  StatusOr<T> value = parse(Get(name));
  if (!value.ok()) return UsageError(Annotate(value.status(), name));
  return std::optional<T>(*std::move(value));
}

Command BackupCommand();
Command CatCommand();
Command CpCommand();
Command DiffCommand();
Command DuCommand();
Command EstimateCommand();
Command GatewayCommand();
Command LsCommand();
Command MarkCommand();
Command MetricCommand();
Command PullCommand();
Command PushCommand();
Command QuotaCommand();
Command RetainCommand();
Command RmCommand();
Command RollbackCommand();
Command ShowCommand();
Command TagCommand();
Command TokensCommand();
Command UndeleteCommand();
Command UploadsCommand();
Command VerifyCommand();
Command WatchCommand();

}  // namespace tensorkeep::cli
