#include "server/objects/s3/keys.h"

#include <algorithm>
#include <map>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "core/config/setting.h"
#include "core/config/text_file.h"
#include "core/text.h"

namespace tensorkeep::server {
namespace {

// They go into headers.
Status Check(const S3Keys& keys) {
  for (const auto& [name, value] : {std::pair("access key id", &keys.id),
                                    {"secret access key", &keys.secret},
                                    {"session token", &keys.session_token}}) {
    if (value->empty() && value != &keys.session_token) return Invalid("the {} is missing", name);
    if (!std::ranges::all_of(*value, absl::ascii_isgraph))
      return Invalid("the {} must be one word of ASCII, with nothing after it on its line", name);
  }
  return OkStatus();
}

std::string Unquoted(absl::string_view value) {
  value = absl::StripAsciiWhitespace(value);
  const bool quoted = value.size() > 1 && value.front() == value.back() &&
                      (value.front() == '"' || value.front() == '\'');
  return std::string(quoted ? value.substr(1, value.size() - 2) : value);
}

StatusOr<S3Keys> ParseProfile(const std::string& text, const std::string& profile) {
  std::map<std::string, std::map<std::string, std::string>> sections;
  std::string section;
  for (absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#' || line.front() == ';') continue;
    if (line.front() == '[') {
      section = Unquoted(line.substr(1, line.find(']') - 1));
      continue;
    }
    const std::pair<std::string, absl::string_view> entry =
        absl::StrSplit(line, absl::MaxSplits(absl::ByAnyChar("=:"), 1));
    sections[section][absl::AsciiStrToLower(Unquoted(entry.first))] = Unquoted(entry.second);
  }
  if (!sections.contains(profile)) return Invalid("it has no profile {}", Quoted(profile));
  std::map<std::string, std::string>& values = sections[profile];
  S3Keys keys = {values["aws_access_key_id"], values["aws_secret_access_key"],
                 values["aws_session_token"]};
  TK_RETURN_IF_ERROR(Annotate(Check(keys), "profile " + Quoted(profile)));
  return keys;
}

StatusOr<S3Keys> ReadProfile(const Path& file, const std::string& profile) {
  TK_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  StatusOr<S3Keys> keys = ParseProfile(text, profile);
  return keys.ok() ? keys : Annotate(keys.status(), file.string());
}

}  // namespace

KeySource::KeySource(Os& os)
    : os_(os),
      from_environment_{Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
                        Variable("AWS_SESSION_TOKEN")},
      file_(Variable("AWS_SHARED_CREDENTIALS_FILE", Variable("HOME") + "/.aws/credentials")),
      profile_(Variable("AWS_PROFILE", "default")) {}

StatusOr<S3Keys> KeySource::Get() {
  if (!from_environment_.id.empty() || !from_environment_.secret.empty()) {
    TK_RETURN_IF_ERROR(Annotate(Check(from_environment_), "the AWS_ variables"));
    return from_environment_;
  }

  const std::scoped_lock lock(mutex_);
  const StatusOr<FileInfo> now = os_.Stat(file_);
  if (from_file_ && (!now.ok() || *now == as_read_)) return *from_file_;
  if (absl::IsNotFound(now.status())) {
    return Invalid(
        "there are no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or write {}",
        file_.string());
  }
  StatusOr<S3Keys> read = ReadProfile(file_, profile_);
  if (!read.ok()) return from_file_ ? *from_file_ : read;
  from_file_ = *read;
  if (now.ok()) as_read_ = *now;
  return read;
}

}  // namespace tensorkeep::server
