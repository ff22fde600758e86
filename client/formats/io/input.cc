#include "client/formats/io/input.h"

#include <algorithm>

namespace tensorkeep::formats {
namespace {

class MemoryInput final : public Input {
 public:
  explicit MemoryInput(std::string bytes) : Input(bytes.size()), bytes_(std::move(bytes)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    CopyBytes(AsBytes(bytes_).subspan(offset, into.size()), into);
    return OkStatus();
  }

 private:
  const std::string bytes_;
};

class FileInput final : public Input {
 public:
  FileInput(std::unique_ptr<File> file, uint64_t size) : Input(size), file_(std::move(file)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    return file_->ReadAt(offset, into);
  }

 private:
  const std::unique_ptr<File> file_;
};

class PartInput final : public Input {
 public:
  PartInput(InputPtr whole, uint64_t start, uint64_t size)
      : Input(size), whole_(std::move(whole)), start_(start) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    return whole_->ReadAt(start_ + offset, into);
  }

 private:
  const InputPtr whole_;
  const uint64_t start_;
};

class JoinedInput final : public Input {
 public:
  JoinedInput(std::vector<InputPtr> parts, std::vector<uint64_t> ends)
      : Input(ends.empty() ? 0 : ends.back()), parts_(std::move(parts)), ends_(std::move(ends)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) const override {
    for (size_t i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); !into.empty(); ++i) {
      const uint64_t rest = ends_[i] - offset;
      const uint64_t count = std::min<uint64_t>(rest, into.size());
      TK_RETURN_IF_ERROR(parts_[i]->ReadAt(parts_[i]->size() - rest, into.first(count)));
      offset += count;
      into = into.subspan(count);
    }
    return OkStatus();
  }

 private:
  const std::vector<InputPtr> parts_;
  const std::vector<uint64_t> ends_;
};

}  // namespace

InputPtr InputOf(std::string bytes) { return std::make_shared<MemoryInput>(std::move(bytes)); }

InputPtr InputOf(std::unique_ptr<File> file, uint64_t size) {
  return std::make_shared<FileInput>(std::move(file), size);
}

InputPtr PartOf(InputPtr whole, uint64_t offset, uint64_t size) {
  return std::make_shared<PartInput>(std::move(whole), offset, size);
}

InputPtr Join(std::vector<InputPtr> parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<uint64_t> ends;
  ends.reserve(parts.size());
  for (uint64_t end = 0; const InputPtr& part : parts) ends.push_back(end += part->size());
  return std::make_shared<JoinedInput>(std::move(parts), std::move(ends));
}

Status CheckRoom(const Input& file, uint64_t offset, uint64_t size, std::string_view what) {
  if (FitsWithin(offset, size, file.size())) return OkStatus();
  if (offset > file.size()) {
    return Invalid("the file is cut short: {} begins at byte {}, but the file has only {}", what,
                   offset, file.size());
  }
  return Invalid("the file is cut short: {} needs {} bytes, but the file ends after {}", what, size,
                 file.size() - offset);
}

StatusOr<std::string> ReadUpTo(const Input& input, uint64_t offset, uint64_t size) {
  std::string bytes(std::min(size, SaturatingSub(input.size(), offset)), '\0');
  if (!bytes.empty()) TK_RETURN_IF_ERROR(input.ReadAt(offset, AsMutableBytes(bytes)));
  return bytes;
}

}  // namespace tensorkeep::formats
