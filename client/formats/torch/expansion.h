// A pickle shares values, and a state tree does not, so a small pickle can describe a vast tree.
#pragma once

#include "client/formats/pickle/unpickle.h"
#include "core/status.h"

namespace tensorkeep::formats::torch {

// Whether the value is an object of one of the classes that a state tree has a form for.
bool IsPlainObject(const pickle::Value& value);

// Refuses a pickle whose tree would be too deep, endless, or out of all proportion to it. Takes
// time in proportion to the pickle, not the tree. Does not look into other objects.
Status CheckExpansion(const pickle::Pickle& pickle);

}  // namespace tensorkeep::formats::torch
