#include "client/lib/save/origin.h"

#include <pwd.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep {
namespace {

// Returns the user's name, or the numeric user id if there is no name, as in many containers.
std::string UserName() {
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  const std::string name = found != nullptr ? Printable(entry.pw_name) : "";
  return name.empty() || name.size() > kMaxHostBytes ? std::to_string(geteuid()) : name;
}

}  // namespace

v1::Origin LocalOrigin() {
  // Cache the name, since the lookup may query a directory server such as LDAP.
  static const std::string kUser = UserName();
  v1::Origin origin;
  origin.set_user(kUser);
  if (utsname machine{}; uname(&machine) == 0) origin.set_host(Printable(machine.nodename));
  return origin;
}

StatusOr<v1::Origin> OriginOfSave(const v1::Manifest& manifest, const SaveOptions& options) {
  v1::Origin origin = LocalOrigin();
  uint32_t writers = 1;
  for (const v1::Shard& shard : manifest.shards()) writers = std::max(writers, shard.writer() + 1);
  origin.set_world_size(options.world_size > 0 ? options.world_size : writers);
  origin.set_parent(Printable(options.parent));
  origin.set_parent_id(Printable(options.parent_id));
  for (const auto& [name, value] : options.notes) {
    if (!IsUtf8(name) || !IsUtf8(value)) return Invalid("the note {} is not UTF-8", Quoted(name));
    v1::Origin::Note& note = *origin.add_notes();
    note.set_name(name);
    note.set_value(value);
  }
  // Check here, because gRPC would reject an oversized message before the server could explain the
  // limit.
  if (origin.ByteSizeLong() > kMiB)
    return Invalid("the notes exceed the limit of {} bytes", kMaxNotesBytes);
  return origin;
}

}  // namespace tensorkeep
