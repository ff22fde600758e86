// A pickle shares values, and a state tree does not, so a small pickle can describe a vast tree.
#pragma once

#include <absl/container/flat_hash_set.h>

#include "client/formats/pickle/unpickle.h"
#include "core/base/status.h"

namespace tensorkeep::formats::torch {

// Whether the value is an object of one of the classes that a state tree has a form for.
bool IsPlainObject(const pickle::Value& value);

using ValueSet = absl::flat_hash_set<const pickle::Value*>;

// Checks that the pickle can become a state tree. Returns at least one container from each cycle;
// the tree must stop at those. Refuses a pickle whose tree would still be too deep, or far larger
// than the pickle. Takes time proportional to the pickle, not the tree. Looks only into objects for
// which IsPlainObject holds.
StatusOr<ValueSet> CheckExpansion(const pickle::Pickle& pickle);

}  // namespace tensorkeep::formats::torch
