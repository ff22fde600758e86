// The archives of torch.export.save. They have had three forms:
//
//   - Until 2.7, the weights and the constants are two torch.save files at the top.
//   - In 2.8, those files are data/weights/MODEL.pt and data/constants/MODEL.pt.
//   - Since then, those two folders have a record for each storage, and a JSON file for each model
//     that describes its tensors. Only a tensor of a subclass is a torch.save file.
#pragma once

#include "client/formats/format.h"
#include "client/formats/zip/archive.h"

namespace tensorkeep::formats::torch {

bool IsExported(const zip::Archive& archive);

// Names the tensors as the program's state_dict and constants do. Where the archive has several
// programs, each name begins with that of its program.
Status ReadExported(const zip::Archive& archive, const ParseContext& context, Contents& contents);

}  // namespace tensorkeep::formats::torch
