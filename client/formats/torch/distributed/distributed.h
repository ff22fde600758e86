// What reading a distributed checkpoint and reassembling it have in common.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "client/formats/pickle/unpickle.h"
#include "client/formats/pushed_file.h"

namespace tensorkeep::formats::torch {

// Reads the file .metadata, which is a pickle, or in old versions a torch.save file.
StatusOr<std::unique_ptr<const pickle::Pickle>> ReadDistributedMetadata(const InputPtr& file);

// Reassembles those of `files` that are data files of a distributed checkpoint and whose values
// were stored narrowed. The zip archives in them get new CRCs, and every byte keeps its offset.
StatusOr<std::map<const PushedFile*, Output>> ReassembleNarrowedDataFiles(
    std::span<const PushedFilePtr> files);

}  // namespace tensorkeep::formats::torch
