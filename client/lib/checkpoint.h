// A stored checkpoint, open for reading.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "client/lib/options.h"
#include "client/lib/registry.h"
#include "client/lib/update.h"
#include "core/manifest/manifest.h"
#include "core/manifest/source.h"
#include "core/manifest/state.h"
#include "core/tensor/byte_order.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep {

class Connection;
struct HeldRange;

// Where to load a blob or a view, or a box of one.
struct LoadTarget {
  std::string name;
  // The destination, which must have exactly the size of the requested values.
  MutableBytes into;
  std::optional<Box> box;
  // The type to cast to. Unspecified means the tensor's own.
  v1::Dtype dtype = v1::DTYPE_UNSPECIFIED;
};

struct LoadOptions {
  v1::ByteOrder order = kNativeOrder;
  Control control;
};

// An open checkpoint. Its contents never change, and stay readable while this object lives, even if
// its name is deleted or overwritten. Every method is safe to retry and to call from several
// threads.
class Checkpoint final : public Source {
 public:
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() override;

  // Returns the checkpoint's name, labels and sizes as they were when it was opened.
  const v1::CheckpointInfo& info() const { return opened_.checkpoint(); }
  State state() const { return State::Of(manifest()); }
  StatusOr<Entry> Find(std::string_view name) const;

  // Fills the targets. Each byte is copied once, from the network's buffers into its target, and is
  // checksummed there. All targets are validated before any is written; after a later error their
  // contents are unspecified.
  Status Load(std::span<const LoadTarget> targets, const LoadOptions& options = {}) const;
  Status Load(const LoadTarget& target, const LoadOptions& options = {}) const {
    return Load({&target, 1}, options);
  }

  // Fetches and checks what it takes to turn the targets' present bytes into this checkpoint's, and
  // leaves them untouched. Where they are those of the checkpoint `base_id`, that is only their
  // difference; other bytes come whole. With no `base_id`, it looks for one among the run's recent
  // checkpoints. Of the options' `control`, only `stop` applies.
  StatusOr<Update> FetchUpdate(std::span<const LoadTarget> targets, const std::string& base_id = "",
                               const LoadOptions& options = {}) const;

  // The same for parts of blobs, whose memory must not overlap. If `base_id` is unset, this sets
  // it, unless the fills are current already: to an id, or to "" if none gives differences.
  StatusOr<Update> FetchUpdate(std::span<const Fill> fills, std::optional<std::string>& base_id,
                               const LoadOptions& options) const;

  // Whether loads read the server's files directly, so that fetching differences would save
  // nothing.
  StatusOr<bool> IsNearby() const;

  // Returns all bytes of a blob or a view, in this machine's byte order.
  StatusOr<std::string> LoadBytes(const std::string& name) const;
  StatusOr<std::vector<std::string>> LoadStrings(const std::string& name) const;

  template <typename T>
  StatusOr<T> LoadObject(const std::string& name, const SerializerRegistry& registry) const {
    TK_ASSIGN_OR_RETURN(const Serializer<T>* serializer, registry.Find<T>());
    TK_RETURN_IF_ERROR(CheckTypeName(name, serializer->type_name));
    TK_ASSIGN_OR_RETURN(const std::string bytes, LoadBytes(name));
    return serializer->deserialize(AsBytes(bytes));
  }

  // Returns the statistics of each blob, in the manifest's order.
  StatusOr<std::vector<v1::BlobStats>> Inspect() const;

  const v1::Manifest& manifest() const override { return opened_.manifest(); }
  v1::ByteOrder natural_order() const override { return kCanonicalOrder; }
  Status Read(std::span<const Fill> fills, v1::ByteOrder order) const override;

 private:
  friend class Client;
  class Controlled;
  class NameIndex;

  // `stop` applies to the calls that take no Control of their own.
  Checkpoint(std::shared_ptr<Connection> connection, v1::OpenResponse opened, bool is_part,
             std::stop_token stop);

  // Adds the changes for these ranges to `changes`. Sets `base_id`, if it is unset and can be
  // found.
  Status FetchChanges(std::span<const HeldRange> ranges, std::optional<std::string>& base_id,
                      const LoadOptions& options, std::vector<Update::Change>& changes) const;
  Status CheckTypeName(const std::string& name, const std::string& type_name) const;

  const std::shared_ptr<Connection> connection_;
  const v1::OpenResponse opened_;
  const bool is_part_;
  const std::stop_token stop_;
  const std::unique_ptr<const NameIndex> names_;
  std::jthread lease_keeper_;
};

}  // namespace tensorkeep
