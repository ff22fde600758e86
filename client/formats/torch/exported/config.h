// The JSON with which a .pt2 archive describes the weights or the constants of one program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::torch {

// For all such files of one archive together.
inline constexpr uint64_t kMaxPayloadConfigBytes = 64 * kMiB;

struct Payload {
  std::string name;
  // The record that holds it, within the folder of the JSON file.
  std::string record;
  // The record is a torch.save file or a pickle, and not a raw storage.
  bool is_pickled = false;
  // A custom object is no tensor.
  bool is_tensor = false;
  // All but its name and its storage. Empty unless it is a raw, dense tensor of a known dtype.
  std::optional<v1::View> view;
  std::string device;
};

StatusOr<std::vector<Payload>> ParsePayloadConfig(const std::string& text);

}  // namespace tensorkeep::formats::torch
