// A checkpoint as a folder of files that can be read by range, though none is ever written.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "client/lib/checkpoint.h"
#include "client/transfer/options.h"
#include "client/transfer/pull/output_reader.h"

namespace tensorkeep {

// Holds its checkpoint open. Immutable, and safe to share between threads.
class VirtualFolder {
 public:
  using Files = std::map<std::string, OutputReader, std::less<>>;

  // Lays out the files that AddServedFolder describes, without reading any tensor. Of the options,
  // `order`, `order_is_asked`, `cast` and `model` apply. Returns FAILED_PRECONDITION if the
  // checkpoint has no such folder.
  static StatusOr<std::unique_ptr<VirtualFolder>> Of(std::unique_ptr<Checkpoint> checkpoint,
                                                     const OutputOptions& options);

  const v1::CheckpointInfo& info() const { return checkpoint_->info(); }
  // By path. A subfolder exists only through the files within it.
  const Files& files() const { return files_; }

  // What a pull of the same folder would tell its user.
  const std::vector<std::string>& notes() const { return notes_; }

  // Returns NOT_FOUND, with whatever may explain it, if there is no such file.
  StatusOr<const OutputReader*> Find(std::string_view path) const;

 private:
  VirtualFolder() = default;

  std::unique_ptr<Checkpoint> checkpoint_;
  Files files_;
  std::vector<std::string> notes_;
};

}  // namespace tensorkeep
