// What all stored objects have in common. docs/stored-format.md specifies them to the byte.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/hash.h"
#include "core/os/os.h"
#include "server/objects/object_store.h"

namespace tensorkeep::server {

// Of a store as a whole.
inline constexpr uint32_t kFormatVersion = 2;

// The parts of a data folder.
inline constexpr std::string_view kFormatFile = "FORMAT";
inline constexpr std::string_view kCatalogFile = "catalog.db";
inline constexpr std::string_view kObjectsFolder = "objects";
inline constexpr std::string_view kJournalFolder = "journal";
std::string FormatFileText(uint32_t version = kFormatVersion);

// The kinds of object, as the endings of their names.
inline constexpr std::string_view kManifestKind = "manifest";
inline constexpr std::string_view kSegmentKind = "segment";
inline constexpr std::string_view kCommitKind = "commit";

std::string ObjectName(const Hash& id, std::string_view kind);
// Empty unless `name` is that of an object of this kind.
std::optional<Hash> IdOfObject(std::string_view name, std::string_view kind);

// What an object of this size counts for, against quotas and the capacity.
constexpr uint64_t StoredSize(uint64_t size) { return RoundUp(size, kBlockBytes); }

// Eight bytes of magic, and the format version in which the object's layout last changed.
inline constexpr uint64_t kSignatureBytes = 12;
void AppendSignature(std::string_view magic, std::string& to, uint32_t version = 1);
// Returns the version, which is from 1 to `newest`.
StatusOr<uint32_t> TakeSignature(std::string_view magic, ByteReader& reader, uint32_t newest = 1);

Hash TakeHash(ByteReader& reader);

// An object that the catalog knows of cannot be missing or short, except by damage.
Status MissingIsDamage(const Status& status, const std::string& name);

StatusOr<uint64_t> SizeOfObject(ObjectStore& objects, const std::string& name);

// Reads a range of an object.
StatusOr<std::string> ReadObject(ObjectStore& objects, const std::string& name, uint64_t offset,
                                 uint64_t size);

// Writes a whole object, durably.
Status WriteObject(ObjectStore& objects, const std::string& name, std::string_view bytes);

}  // namespace tensorkeep::server
