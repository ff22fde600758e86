// Turning a pickled object into a state tree, and naming the tensors in it.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "client/formats/torch/expansion.h"
#include "client/formats/torch/pickled_tensors.h"
#include "core/manifest/state.h"

namespace tensorkeep::formats::torch {

// Reads one pickle. Each tensor is added to the table, named by its path joined with dots, and
// appears in the tree as State::View of its number in the table. The constructor's arguments must
// outlive the reader.
class StateReader {
 public:
  // `path` is the prefix for all names: the path of the pickle's root.
  StateReader(const PickledTensors& tensors, TensorTable& table, Contents& contents,
              std::string path = "")
      : tensors_(tensors), table_(table), contents_(contents), path_(std::move(path)) {}

  // Returns the state tree. Records in `contents` each object that it cannot interpret.
  StatusOr<State> Read(const pickle::Pickle& pickle);

  // Adds the tensors anywhere within `value` to the table, without building a tree.
  Status NameTensors(const pickle::Value& value);

 private:
  using Entries = std::vector<std::pair<State, State>>;

  // Appends a component to `path_`, and removes it on destruction.
  class Step;

  bool HoldsItself(const pickle::Value& value) const;
  StatusOr<State> Convert(const pickle::Value& value);
  StatusOr<State> ConvertObject(const pickle::Value& object);
  StatusOr<std::optional<State>> ConvertPlainObject(const pickle::Value& object);
  StatusOr<std::vector<State>> ConvertElements(std::span<const pickle::Value* const> elements);
  StatusOr<State> ConvertEntries(std::span<const pickle::Value* const> entries);
  StatusOr<std::optional<State>> ConvertTensor(const pickle::Value& value);
  StatusOr<State> LeaveUninterpreted(const pickle::Value& value);
  Status Search(const pickle::Value& value, size_t root_size, int depth, Entries& found);
  Status SearchModule(const pickle::Value& module, size_t root_size, int depth, Entries& found);

  const PickledTensors& tensors_;
  TensorTable& table_;
  Contents& contents_;
  std::string path_;
  ValueSet loops_;
  ValueSet searched_;
  ValueSet open_modules_;
  uint64_t module_members_ = 0;
};

}  // namespace tensorkeep::formats::torch
