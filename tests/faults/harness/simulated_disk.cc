#include "tests/faults/harness/simulated_disk.h"

#include <algorithm>

namespace tensorkeep {

class SimulatedDisk::SimulatedFile final : public File {
 public:
  SimulatedFile(SimulatedDisk& disk, size_t inode, Path path)
      : disk_(disk), inode_(inode), path_(std::move(path)) {}

  Status ReadAt(uint64_t offset, MutableBytes into) override {
    const std::scoped_lock lock(disk_.mutex_);
    const Contents& contents = disk_.inodes_[inode_].cached;
    if (!into.empty() && !FitsWithin(offset, into.size(), contents.size))
      return Error(StatusCode::kOutOfRange, "{} ends first", path_.string());
    const std::string_view held = std::string_view(contents.bytes)
                                      .substr(std::min(offset, contents.bytes.size()), into.size());
    CopyBytes(AsBytes(held), into);
    std::ranges::fill(into.subspan(held.size()), std::byte{0});
    return OkStatus();
  }

  Status WriteAt(uint64_t offset, Bytes bytes) override {
    return bytes.empty() ? OkStatus() : Apply({offset, std::string(AsText(bytes))});
  }
  Status Allocate(uint64_t size) override { return Truncate(std::max(size, Stat()->size)); }
  Status Truncate(uint64_t size) override { return Apply({size}); }

  Status Sync() override {
    const std::scoped_lock lock(disk_.mutex_);
    if (disk_.ignored_(path_)) return OkStatus();
    Inode& inode = disk_.inodes_[inode_];
    for (const Change& change : std::exchange(inode.unsynced, {})) {
      if (change.data.empty()) inode.durable.Resize(change.offset);
      inode.durable.Write(change.offset, change.data);
    }
    inode.durable.Resize(inode.cached.size);
    return OkStatus();
  }

  void DropCache() override {}
  bool IsCached(uint64_t /*offset*/) override { return false; }
  StatusOr<bool> TryLock() override { return true; }

  StatusOr<FileInfo> Stat() override {
    const std::scoped_lock lock(disk_.mutex_);
    return disk_.InfoOf(inode_);
  }

 private:
  Status Apply(Change change) {
    const std::scoped_lock lock(disk_.mutex_);
    disk_.inodes_[inode_].Apply(std::move(change));
    return OkStatus();
  }

  SimulatedDisk& disk_;
  const size_t inode_;
  const Path path_;
};

void SimulatedDisk::Contents::Write(uint64_t offset, std::string_view data) {
  if (data.empty()) return;
  bytes.resize(std::max(bytes.size(), offset + data.size()));
  CopyBytes(AsBytes(data), AsMutableBytes(bytes).subspan(offset));
  size = std::max(size, bytes.size());
}

void SimulatedDisk::Contents::Resize(uint64_t new_size) {
  bytes.resize(std::min(bytes.size(), new_size));
  size = new_size;
}

void SimulatedDisk::Inode::Apply(Change change) {
  if (change.data.empty()) cached.Resize(change.offset);
  cached.Write(change.offset, change.data);
  unsynced.push_back(std::move(change));
}

std::unique_ptr<SimulatedDisk> SimulatedDisk::AfterKill() const {
  const std::scoped_lock lock(mutex_);
  auto next = std::make_unique<SimulatedDisk>();
  next->now_ms_ = now_ms_ + 1000;
  next->ignored_ = ignored_;
  next->inodes_ = inodes_;
  next->names_ = names_;
  next->durable_names_ = durable_names_;
  next->unsynced_names_ = unsynced_names_;
  return next;
}

std::unique_ptr<SimulatedDisk> SimulatedDisk::AfterPowerLoss(double chance,
                                                             std::mt19937_64& random) const {
  constexpr uint64_t kSector = 512;
  std::bernoulli_distribution survives(chance);
  std::unique_ptr<SimulatedDisk> next = AfterKill();
  for (Inode& inode : next->inodes_) {
    for (const auto& [offset, data] : std::exchange(inode.unsynced, {})) {
      if (data.empty() && survives(random)) inode.durable.Resize(offset);
      if (!data.empty() && survives(random))
        inode.durable.size = std::max(inode.durable.size, offset + data.size());
      for (uint64_t at = 0; at < data.size();) {
        const std::string_view part =
            std::string_view(data).substr(at, kSector - (offset + at) % kSector);
        if (survives(random)) inode.durable.Write(offset + at, part);
        at += part.size();
      }
    }
    inode.cached = inode.durable;
  }

  Names& names = next->durable_names_;
  for (const Names& change : std::exchange(next->unsynced_names_, {})) {
    if (survives(random)) Apply(change, names);
  }
  // Folders sort before their contents.
  std::erase_if(names,
                [&](const auto& name) { return !names.contains(Path(name.first).parent_path()); });
  next->names_ = names;
  return next;
}

void SimulatedDisk::ForgetUnsyncedWrites(const Path& file) {
  const std::scoped_lock lock(mutex_);
  if (const StatusOr<size_t> inode = Find(file); inode.ok())
    std::erase_if(inodes_[*inode].unsynced,
                  [](const Change& change) { return !change.data.empty(); });
}

std::string SimulatedDisk::Get(const Path& file) const {
  const std::scoped_lock lock(mutex_);
  const Contents& contents = inodes_[names_.at(file)].cached;
  return contents.bytes + std::string(contents.size - contents.bytes.size(), '\0');
}

void SimulatedDisk::Put(const Path& file, const std::string& bytes) {
  const std::scoped_lock lock(mutex_);
  names_[file] = durable_names_[file] = inodes_.size();
  inodes_.push_back({.cached = {bytes, bytes.size()}, .durable = {bytes, bytes.size()}});
}

void SimulatedDisk::Apply(const Names& change, Names& names) {
  for (const auto& [path, inode] : change) {
    names[path] = inode;
    if (inode == kGone) names.erase(path);
  }
}

void SimulatedDisk::ChangeNames(Names change) {
  Apply(change, names_);
  unsynced_names_.push_back(std::move(change));
}

StatusOr<size_t> SimulatedDisk::Find(const Path& path) const {
  const auto found = names_.find(path);
  if (found == names_.end()) return NotFound("there is no {}", path.string());
  return found->second;
}

StatusOr<size_t> SimulatedDisk::Add(const Path& path, bool is_folder) {
  TK_RETURN_IF_ERROR(Find(path.parent_path()).status());
  ChangeNames({{path, inodes_.size()}});
  inodes_.push_back({.is_folder = is_folder});
  return inodes_.size() - 1;
}

FileInfo SimulatedDisk::InfoOf(size_t inode) const {
  return {.kind = inodes_[inode].is_folder ? FileInfo::Kind::kDirectory : FileInfo::Kind::kFile,
          .size = inodes_[inode].cached.size,
          .inode = inode,
          .mode = inodes_[inode].mode};
}

StatusOr<std::unique_ptr<File>> SimulatedDisk::Open(const Path& path, OpenMode mode) {
  const std::scoped_lock lock(mutex_);
  StatusOr<size_t> inode = Find(path);
  if (inode.ok() && (mode == OpenMode::kCreate || mode == OpenMode::kCreateDirect))
    return Error(StatusCode::kInternal, "{} exists", path.string());
  if (!inode.ok() && mode != OpenMode::kRead && mode != OpenMode::kReadDirect)
    inode = Add(path, /*is_folder=*/false);
  TK_RETURN_IF_ERROR(inode.status());
  return std::make_unique<SimulatedFile>(*this, *inode, path);
}

StatusOr<FileInfo> SimulatedDisk::Stat(const Path& path) {
  const std::scoped_lock lock(mutex_);
  TK_ASSIGN_OR_RETURN(const size_t inode, Find(path));
  return InfoOf(inode);
}

Status SimulatedDisk::SetMode(const Path& path, uint32_t mode) {
  const std::scoped_lock lock(mutex_);
  TK_ASSIGN_OR_RETURN(const size_t inode, Find(path));
  inodes_[inode].mode = mode;
  return OkStatus();
}

Status SimulatedDisk::Rename(const Path& from, const Path& to) {
  const std::scoped_lock lock(mutex_);
  TK_ASSIGN_OR_RETURN(const size_t inode, Find(from));
  ChangeNames({{from, kGone}, {to, inode}});
  return OkStatus();
}

Status SimulatedDisk::Link(const Path& from, const Path& to) {
  const std::scoped_lock lock(mutex_);
  TK_ASSIGN_OR_RETURN(const size_t inode, Find(from));
  ChangeNames({{to, inode}});
  return OkStatus();
}

Status SimulatedDisk::Remove(const Path& path) {
  const std::scoped_lock lock(mutex_);
  if (names_.contains(path)) ChangeNames({{path, kGone}});
  return OkStatus();
}

Status SimulatedDisk::MakeDirectory(const Path& path) {
  const std::scoped_lock lock(mutex_);
  return names_.contains(path) ? OkStatus() : Add(path, /*is_folder=*/true).status();
}

StatusOr<std::vector<std::string>> SimulatedDisk::List(const Path& directory) {
  const std::scoped_lock lock(mutex_);
  TK_RETURN_IF_ERROR(Find(directory).status());
  std::vector<std::string> found;
  for (const auto& [name, inode] : names_) {
    if (const Path path = name; inode != 0 && path.parent_path() == directory)
      found.push_back(path.filename());
  }
  return found;
}

Status SimulatedDisk::SyncDirectory(const Path& directory) {
  const std::scoped_lock lock(mutex_);
  if (ignored_(directory)) return OkStatus();
  std::erase_if(unsynced_names_, [&](const Names& change) {
    const bool within = std::ranges::any_of(
        change, [&](const auto& name) { return Path(name.first).parent_path() == directory; });
    if (within) Apply(change, durable_names_);
    return within;
  });
  return OkStatus();
}

}  // namespace tensorkeep
