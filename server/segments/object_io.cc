#include "server/segments/object_io.h"

namespace tensorkeep::server {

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

StatusOr<SegmentIndex> ReadIndex(ObjectStore& objects, const SegmentLocation& location) {
  const std::string name = ObjectName(location.object, kSegmentKind);
  TK_ASSIGN_OR_RETURN(
      const std::string encoded,
      ReadObject(objects, name, location.size - location.index_size, location.index_size));
  if (HashOf(AsBytes(encoded)) != location.index_checksum) {
    return Damaged("the index of {} does not match its checksum", name);
  }
  StatusOr<SegmentIndex> index = SegmentIndex::Decode(location.object, AsBytes(encoded));
  return index.ok() ? std::move(index) : Annotate(index.status(), "the index of " + name);
}

StatusOr<CommitRecord> ReadCommitRecord(ObjectStore& objects, const std::string& name) {
  TK_ASSIGN_OR_RETURN(const uint64_t size, SizeOfObject(objects, name));
  // Read the header first, so that a large file under this name is not read whole.
  TK_ASSIGN_OR_RETURN(const std::string head,
                      ReadObject(objects, name, 0, kSignatureBytes + sizeof(uint32_t)));
  ByteReader reader(AsBytes(head));
  reader.Take(kSignatureBytes);
  // The limit leaves room for what a newer version may add, which Decode then reports as newer.
  if (size > 2 * CommitRecord::EncodedSize(reader.TakeLittle<uint32_t>()) + kMiB)
    return Damaged("the size of {} does not match its header", name);
  TK_ASSIGN_OR_RETURN(const std::string encoded, ReadObject(objects, name, 0, size));
  StatusOr<CommitRecord> record = CommitRecord::Decode(AsBytes(encoded));
  return record.ok() ? std::move(record) : Annotate(record.status(), name);
}

}  // namespace tensorkeep::server
