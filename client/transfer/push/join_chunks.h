// Finding the distributed checkpoints that were saved as plain safetensors files in a folder.
#pragma once

#include "client/transfer/push/scan.h"

namespace tensorkeep {

// In each folder of the scan whose safetensors files hold chunks of larger tensors, replaces the
// chunks by those tensors. Refuses a folder that lacks a chunk.
Status JoinDistributedSafetensors(Scan& scan);

}  // namespace tensorkeep
