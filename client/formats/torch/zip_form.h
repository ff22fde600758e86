// The steps of rewriting a torch.save file that are also used for one nested in another archive.
#pragma once

#include <cstdint>

#include "client/formats/pushed_file.h"
#include "client/formats/torch/records.h"

namespace tensorkeep::formats::torch {

// Refuses a file in which numbers of different widths share a storage, since that storage cannot be
// byte-swapped.
Status CheckStoragesCanBeSwapped(const PushedFile& pushed);

// Writes the archive that begins at byte `start` of the file, with its storages in `order`, its
// pickles in `pickle_order`, and fresh CRCs.
StatusOr<Output> RewriteRecords(const Records& records, const PushedFile& pushed, uint64_t start,
                                v1::ByteOrder order, v1::ByteOrder pickle_order);

}  // namespace tensorkeep::formats::torch
