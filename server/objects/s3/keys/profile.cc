#include "server/objects/s3/keys/profile.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "core/base/text.h"
#include "core/config/setting.h"
#include "core/config/text_file.h"

namespace tensorkeep::server {
namespace {

std::string Unquoted(absl::string_view value) {
  value = absl::StripAsciiWhitespace(value);
  const bool quoted = value.size() > 1 && value.front() == value.back() &&
                      (value.front() == '"' || value.front() == '\'');
  return std::string(quoted ? value.substr(1, value.size() - 2) : value);
}

// `header` is what stands between the brackets.
bool IsSectionOf(const ProfileFile& file, absl::string_view header) {
  header = absl::StripAsciiWhitespace(header);
  if (file.is_config && header != "default" && !absl::ConsumePrefix(&header, "profile "))
    return false;
  return Unquoted(header) == file.profile;
}

ProfileFile ProfileFileAt(const std::string& variable, const std::string& usual, bool is_config) {
  std::string path = Variable(variable, usual);
  if (path.starts_with("~/")) path.replace(0, 1, Variable("HOME"));
  return {path, Variable("AWS_PROFILE", "default"), is_config};
}

}  // namespace

ProfileFile ProfileFile::Credentials() {
  return ProfileFileAt("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials", /*is_config=*/false);
}

ProfileFile ProfileFile::Config() {
  return ProfileFileAt("AWS_CONFIG_FILE", "~/.aws/config", /*is_config=*/true);
}

StatusOr<std::optional<ProfileSettings>> ProfileFile::Read(Os& os) const {
  std::optional<ProfileSettings> settings;
  // As in Amazon's tools, an inaccessible file counts as absent. A service's HOME is often
  // inaccessible.
  if (!os.Stat(path).ok()) return settings;
  TK_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  bool is_ours = false;
  // A setting with no value, such as "s3 =", owns the lines that are indented deeper than it.
  size_t nested_past = SIZE_MAX;
  for (const absl::string_view whole : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    const absl::string_view line = absl::StripAsciiWhitespace(whole);
    const size_t indent = whole.find_first_not_of(" \t");
    if (line.empty() || line.front() == '#' || line.front() == ';' || indent > nested_past)
      continue;
    nested_past = SIZE_MAX;
    if (line.front() == '[') {
      is_ours = IsSectionOf(*this, line.substr(1, line.find(']') - 1));
      if (is_ours && !settings) settings.emplace();
      continue;
    }
    const std::pair<absl::string_view, absl::string_view> entry =
        absl::StrSplit(line, absl::MaxSplits(absl::ByAnyChar("=:"), 1));
    const std::string name = absl::AsciiStrToLower(Unquoted(entry.first));
    // A command keeps its quotes, which the shell interprets.
    const std::string value = name == "credential_process"
                                  ? std::string(absl::StripAsciiWhitespace(entry.second))
                                  : Unquoted(entry.second);
    if (value.empty()) nested_past = indent;
    if (is_ours && !value.empty()) (*settings)[name] = value;
  }
  return settings;
}

StatusOr<S3Keys> ProfileFile::ReadKeys(Os& os) const {
  TK_ASSIGN_OR_RETURN(const std::optional<ProfileSettings> found, Read(os));
  ProfileSettings settings = found.value_or(ProfileSettings());
  S3Keys keys = {settings["aws_access_key_id"], settings["aws_secret_access_key"],
                 settings["aws_session_token"]};
  TK_RETURN_IF_ERROR(
      Annotate(CheckKeys(keys), fmt::format("{}: profile {}", path.string(), Quoted(profile))));
  return keys;
}

}  // namespace tensorkeep::server
