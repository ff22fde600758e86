// Finding the models in a checkpoint's state, and their weights under their own names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/transfer/pull/conversion.h"

namespace tensorkeep {

struct ModelInState {
  // What users call it: its path in the state, which is empty if it is the whole state.
  std::string name;
  // The start of its tensors' names in the checkpoint.
  std::string prefix;
  // The rest is known only if the job that saved has recorded it.
  bool is_adapter = false;
  // The text of its configuration files, by name.
  std::map<std::string, std::string> files;
  // The weights that its library ties to others when it loads.
  std::vector<std::string> tied;
  // If only some of its tensors are wanted: their names in the file, and their names after
  // `prefix`.
  std::optional<std::map<std::string, std::string>> weights;
  // Why it cannot be written, or "".
  std::string obstacle;
};

// Returns the models that the job recorded or, if there are none, the parts of the state that look
// like a module's state_dict. `candidates` must have passed SimplifyState.
StatusOr<std::vector<ModelInState>> FindModels(const Source& source, const Candidates& candidates);

// Returns the model at a path of the state at which FindModels has found none.
ModelInState ModelAt(const std::string& path);

// Returns the model's entries by its own names for them.
StatusOr<std::map<std::string, Entry>> WeightsOf(const v1::Manifest& manifest,
                                                 const ModelInState& model,
                                                 const Candidates& candidates);

}  // namespace tensorkeep
