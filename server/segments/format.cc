#include "server/segments/format.h"

namespace tensorkeep::server {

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

Status MissingIsDamage(const Status& status, const std::string& name) {
  if (absl::IsNotFound(status)) return Damaged("{} is missing from the store", name);
  if (absl::IsOutOfRange(status)) return Damaged("{} is cut short", name);
  return status;
}

StatusOr<uint64_t> SizeOfObject(ObjectStore& objects, const std::string& name) {
  const StatusOr<std::unique_ptr<ObjectReader>> object = objects.Open(name);
  TK_RETURN_IF_ERROR(MissingIsDamage(object.status(), name));
  const StatusOr<uint64_t> size = (*object)->Size();
  return size.ok() ? size : MissingIsDamage(size.status(), name);
}

StatusOr<std::string> ReadObject(ObjectStore& objects, const std::string& name, uint64_t offset,
                                 uint64_t size) {
  const StatusOr<std::unique_ptr<ObjectReader>> object = objects.Open(name);
  TK_RETURN_IF_ERROR(MissingIsDamage(object.status(), name));
  std::string bytes(size, '\0');
  TK_RETURN_IF_ERROR(MissingIsDamage((*object)->ReadAt(offset, AsMutableBytes(bytes)), name));
  return bytes;
}

Status WriteObject(ObjectStore& objects, const std::string& name, std::string_view bytes) {
  TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectWriter> object,
                      objects.Create(name, bytes.size()));
  TK_RETURN_IF_ERROR(object->Append(AsBytes(bytes)));
  return object->Finish();
}

}  // namespace tensorkeep::server
