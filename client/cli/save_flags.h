// What the commands that save, or estimate a save, have in common.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "client/cli/command.h"

namespace tensorkeep::cli {

// WithSaveFlags appends the flags of any save to `parameters`. WithPushFlags also appends those for
// reading files.
std::vector<Parameter> WithSaveFlags(std::vector<Parameter> parameters);
std::vector<Parameter> WithPushFlags(std::vector<Parameter> parameters);

StatusOr<SaveOptions> SaveOptionsOf(const Invocation& call);

// Opens the parameter PATH, or standard input if it is "-".
StatusOr<std::unique_ptr<Source>> OpenInput(const Invocation& call);

// Parses NAME=VALUE.
StatusOr<std::pair<std::string, double>> ParseMetric(const std::string& text);

// Saves under a progress bar, and prints the outcome after `verb`. A push gives `unread`, which
// describes the weights that it keeps only as bytes.
Status SaveAndReport(const Invocation& call, std::string_view verb, SaveOptions options,
                     absl::FunctionRef<StatusOr<SaveResult>(const SaveOptions&)> save,
                     const std::optional<std::vector<std::string>>& unread = std::nullopt);

}  // namespace tensorkeep::cli
