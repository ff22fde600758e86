#include "core/format/objects.h"

namespace tensorkeep {

std::string FormatFileText(uint32_t version) { return fmt::format("tensorkeep {}\n", version); }

std::string ObjectName(const Hash& id, std::string_view kind) {
  return fmt::format("{}.{}", id.Hex(), kind);
}

std::optional<Hash> IdOfObject(std::string_view name, std::string_view kind) {
  const std::optional<Hash> id = Hash::FromHex(name.substr(0, name.find('.')));
  return id && name == ObjectName(*id, kind) ? id : std::nullopt;
}

void AppendSignature(std::string_view magic, std::string& to, uint32_t version) {
  to += magic;
  AppendLittle(version, to);
}

StatusOr<uint32_t> TakeSignature(std::string_view magic, ByteReader& reader, uint32_t newest) {
  if (AsText(reader.Take(magic.size())) != magic)
    return Damaged("it lacks the signature {}", magic);
  const auto version = reader.TakeLittle<uint32_t>();
  if (version >= 1 && version <= newest) return version;
  return Error(StatusCode::kFailedPrecondition,
               "it is in format {}, and this server reads up to format {}; use a newer server",
               version, newest);
}

Hash TakeHash(ByteReader& reader) {
  return Hash::Decode(AsText(reader.Take(Hash::kSize))).value_or(Hash());
}

}  // namespace tensorkeep
