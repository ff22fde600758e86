// PyTorch's files. All hold storages, and tensors that are strided views of those.
#pragma once

#include "client/formats/format.h"

namespace tensorkeep::formats::torch {

inline constexpr decltype(Format::extensions) kExtensions = {".pt", ".pth", ".bin", ".ckpt",
                                                             ".ptl"};

// torch.save since 1.6: a zip of one pickle and a record for each storage, in the writer's order.
extern const Format kZip;
// torch.jit.save: a zip like kZip's, plus code. Until mid 2019, model.json took the pickle's place.
extern const Format kScript;
// torch.save before 1.6: five pickles, and then the storages.
extern const Format kLegacy;
// The previews of 1.0: records of storages, and then one that describes them.
extern const Format kContainer2018;
// The file .metadata of torch.distributed.checkpoint, which places chunks in *.distcp files.
extern const Format kDistributed;
// torch.export.save: a zip of a program, with its weights as raw records or as torch.save files.
extern const Format kExported;

}  // namespace tensorkeep::formats::torch
