#include "server/objects/s3/keys/find_keys.h"

#include <mutex>

#include "core/base/text.h"
#include "core/config/setting.h"
#include "server/objects/s3/keys/issuers.h"
#include "server/objects/s3/keys/profile.h"

namespace tensorkeep::server {
namespace {

class FixedKeys final : public KeySource {
 public:
  explicit FixedKeys(S3Keys keys) : keys_(std::move(keys)) {}

  StatusOr<S3Keys> Get() override { return keys_; }

 private:
  const S3Keys keys_;
};

// Reads the file again when it has changed. While it is missing or half written, the last keys
// stay.
class FileKeys final : public KeySource {
 public:
  FileKeys(Os& os, ProfileFile file) : os_(os), file_(std::move(file)) {}

  StatusOr<S3Keys> Get() override {
    const std::scoped_lock lock(mutex_);
    const StatusOr<FileInfo> now = os_.Stat(file_.path);
    if (keys_ && (!now.ok() || *now == as_read_)) return *keys_;
    StatusOr<S3Keys> read = file_.ReadKeys(os_);
    if (!read.ok()) return keys_ ? *keys_ : read;
    keys_ = *read;
    if (now.ok()) as_read_ = *now;
    return read;
  }

 private:
  Os& os_;
  const ProfileFile file_;
  std::mutex mutex_;
  std::optional<S3Keys> keys_;
  std::optional<FileInfo> as_read_;
};

bool HasKeys(const std::optional<ProfileSettings>& settings) {
  return settings &&
         (settings->contains("aws_access_key_id") || settings->contains("aws_secret_access_key"));
}

// To pass over such a profile would be to run with other rights than it asks for.
Status CheckIsSupported(const std::string& profile, const ProfileSettings& settings) {
  for (const char* name : {"role_arn", "sso_session", "sso_start_url", "login_session"}) {
    if (!settings.contains(name)) continue;
    return Invalid(
        "profile {} gets its keys through {}, which is not supported; use a profile with "
        "`credential_process = aws configure export-credentials --format process --profile NAME`",
        Quoted(profile), name);
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::unique_ptr<KeySource>> FindKeys(Os& os, const S3Options& options) {
  const S3Keys given = {Variable("AWS_ACCESS_KEY_ID"), Variable("AWS_SECRET_ACCESS_KEY"),
                        Variable("AWS_SESSION_TOKEN")};
  if (!given.id.empty() || !given.secret.empty()) {
    TK_RETURN_IF_ERROR(Annotate(CheckKeys(given), "the AWS_ variables"));
    return std::make_unique<FixedKeys>(given);
  }

  const ProfileFile credentials = ProfileFile::Credentials();
  const ProfileFile config = ProfileFile::Config();
  TK_ASSIGN_OR_RETURN(const std::optional<ProfileSettings> in_credentials, credentials.Read(os));
  TK_ASSIGN_OR_RETURN(const std::optional<ProfileSettings> in_config, config.Read(os));
  // Where both files have a setting, the credentials file wins.
  ProfileSettings settings = in_credentials.value_or(ProfileSettings());
  settings.merge(in_config.value_or(ProfileSettings()));
  const auto setting = [&](const std::string& name, const std::string& otherwise = "") {
    return settings.contains(name) ? settings[name] : otherwise;
  };
  const bool has_profile = in_credentials || in_config;
  const std::string no_profile =
      fmt::format("there is no profile {} in {} or {}", Quoted(config.profile),
                  credentials.path.string(), config.path.string());
  if (!has_profile && config.profile != "default") return Invalid("{}", no_profile);

  const WebIdentity identity = {
      Variable("AWS_WEB_IDENTITY_TOKEN_FILE", setting("web_identity_token_file")),
      Variable("AWS_ROLE_ARN", setting("role_arn")),
      Variable("AWS_ROLE_SESSION_NAME", setting("role_session_name", "tensorkeep"))};
  const bool chains_roles =
      settings.contains("source_profile") || settings.contains("credential_source");
  if (identity.token_file.empty() || chains_roles)
    TK_RETURN_IF_ERROR(CheckIsSupported(config.profile, settings));
  if (!identity.token_file.empty()) {
    if (identity.role_arn.empty()) return Invalid("web identity needs AWS_ROLE_ARN, or role_arn");
    return RenewKeysWith(os, "web identity", FromWebIdentity(identity, options));
  }
  if (HasKeys(in_credentials)) return std::make_unique<FileKeys>(os, credentials);
  if (const std::string command = setting("credential_process"); !command.empty())
    return RenewKeysWith(os, "credential_process", FromProcess(command, options));
  if (HasKeys(in_config)) return std::make_unique<FileKeys>(os, config);
  if (const std::string url = ContainerUrl(); !url.empty()) {
    TK_RETURN_IF_ERROR(Annotate(CheckContainerUrl(url), "container credentials"));
    return RenewKeysWith(os, "container credentials", FromContainer(url, options));
  }
  return Invalid(
      "there are no keys, and {}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or configure a "
      "profile, web identity or container credentials",
      has_profile ? fmt::format("profile {} names none", Quoted(config.profile)) : no_profile);
}

}  // namespace tensorkeep::server
