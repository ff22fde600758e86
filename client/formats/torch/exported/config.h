// The JSON with which a .pt2 archive describes the weights or the constants of one program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "tensorkeep/v1/manifest.pb.h"

namespace tensorkeep::formats::torch {

// The limit on the total size of these JSON files in one archive.
inline constexpr uint64_t kMaxPayloadConfigBytes = 64 * kMiB;

struct Payload {
  std::string name;
  // The name of the record that holds the payload, relative to the folder of the JSON file.
  std::string record;
  // Whether the record is a torch.save file or a pickle, instead of a raw storage.
  bool is_pickled = false;
  // False for a custom object.
  bool is_tensor = false;
  // The tensor, without its name and its storage. Set only for a raw, dense tensor of a known
  // dtype.
  std::optional<v1::View> view;
  std::string device;
};

StatusOr<std::vector<Payload>> ParsePayloadConfig(const std::string& text);

}  // namespace tensorkeep::formats::torch
