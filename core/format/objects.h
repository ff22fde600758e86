// What all stored objects have in common. docs/stored-format.md specifies them to the byte.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/base/hash.h"
#include "core/os/os.h"

namespace tensorkeep {

// The format version of a store as a whole. Each object also has a version in its signature.
inline constexpr uint32_t kFormatVersion = 2;

// The parts of a data folder.
inline constexpr std::string_view kFormatFile = "FORMAT";
inline constexpr std::string_view kCatalogFile = "catalog.db";
inline constexpr std::string_view kObjectsFolder = "objects";
inline constexpr std::string_view kJournalFolder = "journal";
std::string FormatFileText(uint32_t version = kFormatVersion);

// The kinds of object. An object is named ID.KIND.
inline constexpr std::string_view kManifestKind = "manifest";
inline constexpr std::string_view kSegmentKind = "segment";
inline constexpr std::string_view kCommitKind = "commit";

std::string ObjectName(const Hash& id, std::string_view kind);
// Returns the id in an object's name, or nullopt unless `name` names an object of this kind.
std::optional<Hash> IdOfObject(std::string_view name, std::string_view kind);

// Returns how much an object of this size counts against quotas and the capacity.
constexpr uint64_t ChargedSize(uint64_t size) { return RoundUp(size, kBlockBytes); }

// A signature is eight bytes of magic, and the format version in which the object's layout last
// changed.
inline constexpr uint64_t kSignatureBytes = 12;
void AppendSignature(std::string_view magic, std::string& to, uint32_t version = 1);
// Reads and checks a signature. Returns its version, which is from 1 to `newest`.
StatusOr<uint32_t> TakeSignature(std::string_view magic, ByteReader& reader, uint32_t newest = 1);

Hash TakeHash(ByteReader& reader);

}  // namespace tensorkeep
