// Immutable bytes under unique names.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/os/os.h"

namespace tensorkeep::server {

// For one thread. Until Finish succeeds, the object may exist in part; its creator must delete it.
class ObjectWriter {
 public:
  virtual ~ObjectWriter() = default;

  // Memory, up to 2 MiB, in which to build the next bytes. They count once Advance is called.
  virtual StatusOr<MutableBytes> Reserve(uint64_t size) = 0;
  virtual void Advance(uint64_t size) = 0;

  virtual Status Append(Bytes bytes) = 0;

  // OK means that the object survives a loss of power.
  virtual Status Finish() = 0;
};

// For one thread.
class ObjectReader {
 public:
  virtual ~ObjectReader() = default;

  // OUT_OF_RANGE if the object ends first.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) = 0;
  virtual StatusOr<uint64_t> Size() = 0;
};

// Safe to use from several threads.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // The name must be new, and at most `max_size` bytes may follow.
  virtual StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                         uint64_t max_size) = 0;

  // Writes a whole object, durably, in place of any that has the name. Readers, and a crash, see
  // the old one or the new. This default suits a store whose objects appear all at once.
  virtual Status Replace(const std::string& name, Bytes bytes) {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectWriter> object, Create(name, bytes.size()));
    TK_RETURN_IF_ERROR(object->Append(bytes));
    return object->Finish();
  }

  // NOT_FOUND if there is no such object: from this call, or else from the reader's.
  virtual StatusOr<std::unique_ptr<ObjectReader>> Open(const std::string& name) = 0;

  // Forgets any copy of the object in memory, so that the next read tests the medium. Only a hint.
  virtual void Evict(const std::string& name) = 0;

  // Durably. A name that does not exist is no error.
  virtual Status Delete(std::span<const std::string> names) = 0;

  // Sorted.
  virtual StatusOr<std::vector<std::string>> List() = 0;

  // How much more may be promised to saves. Empty if the store has no end that it knows of.
  virtual StatusOr<std::optional<uint64_t>> FreeBytes() = 0;

  // The disk that it lies on, if that is one of this machine's.
  virtual StatusOr<std::optional<DiskSpace>> Disk() { return std::nullopt; }

  // Whether it is across a network. Then each read waits for a round trip, any call may be
  // UNAVAILABLE, and a write that failed may still land later.
  virtual bool is_remote() const { return false; }

  // A sentence for operators if the store keeps the bytes of deleted objects, as a versioned bucket
  // does. Empty if deletion frees them. The first call may ask the store; later ones are cheap.
  virtual std::string KeepsDeletedBytes() { return ""; }

  // UNAVAILABLE from the time that a write fails for lack of room on this server alone, as in a
  // spool, until there is room for such an object again. Cheap enough to call every second.
  virtual Status CheckRoomToWrite() { return OkStatus(); }
};

}  // namespace tensorkeep::server
