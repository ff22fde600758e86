// Finding the weights that a checkpoint holds only as bytes of its files.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/formats/pushed_file.h"
#include "core/manifest/source.h"

namespace tensorkeep {

// Describes each file that was not read and may hold weights, as `"tf_model.h5" (an HDF5 file)`.
// Reads the start of every file that is in no known format. `files` are those of the source.
StatusOr<std::vector<std::string>> FindUnreadFiles(const Source& source,
                                                   std::span<const formats::PushedFilePtr> files);

// Describes something within a file, as `"a" (a record array) in "model.npz"`.
std::string DescribeWithFile(const v1::File& file, const v1::Uninterpreted& thing);

// Describes the unread files, and then whatever may hold weights and was not interpreted in the
// others.
StatusOr<std::vector<std::string>> FindUnreadWeights(const Source& source);

// Joins descriptions for a message. Of a long list, it names the first few and counts the rest.
std::string JoinDescriptions(std::span<const std::string> descriptions);

}  // namespace tensorkeep
