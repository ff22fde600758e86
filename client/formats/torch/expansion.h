// A pickle shares values, and a state tree does not, so a small pickle can describe a vast tree.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "client/formats/pickle/unpickle.h"
#include "core/base/status.h"

namespace tensorkeep::formats::torch {

// Whether the value is an object of one of the classes that a state tree has a form for.
bool IsPlainObject(const pickle::Value& value);

using ValueSet = absl::flat_hash_set<const pickle::Value*>;

// Returns containers that hold themselves, at least one from each cycle, at which the tree must
// stop. Refuses a pickle whose tree would still be too deep, or out of all proportion to it. Takes
// time in proportion to the pickle, not the tree. Does not look into other objects.
StatusOr<ValueSet> CheckExpansion(const pickle::Pickle& pickle);

}  // namespace tensorkeep::formats::torch
