// What reading a distributed checkpoint and rebuilding it have in common.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "client/formats/pickle/unpickle.h"
#include "client/formats/pushed_file.h"

namespace tensorkeep::formats::torch {

// Reads the file .metadata, which is a pickle, or in old versions a torch.save file.
StatusOr<std::unique_ptr<const pickle::Pickle>> ReadDistributedMetadata(const InputPtr& file);

// Rebuilds those of a folder's files that are data files of distributed checkpoints and whose
// values were stored narrowed. The zip archives in them get fresh CRCs, and no byte moves.
StatusOr<std::map<const PushedFile*, Output>> ReassembleNarrowedDataFiles(
    std::span<const PushedFilePtr> files);

}  // namespace tensorkeep::formats::torch
