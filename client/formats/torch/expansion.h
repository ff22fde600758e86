// A pickle shares values, and a state tree does not, so a small pickle can describe a vast tree.
#pragma once

#include "client/formats/pickle/value.h"
#include "core/status.h"

namespace tensorkeep::formats::torch {

// Whether the value is an object of one of the classes that a state tree has a form for.
bool IsPlainObject(const pickle::Value& value);

// Refuses a value whose tree would be too deep, too large or endless. Takes time in proportion to
// the pickle, not the tree. Does not look into other objects.
Status CheckExpansion(const pickle::Value& root);

}  // namespace tensorkeep::formats::torch
