// Puts a main file in place together with the files that it refers to, such as an ONNX model's
// data.
#pragma once

#include "client/transfer/pull/recipe.h"
#include "core/os/os.h"

namespace tensorkeep {

// Moves the recipe's files from the folder `from`: the first to `destination`, and the others
// beside it. Several files cannot be replaced in one step, so:
//
//   1. The old main file is renamed to NAME.replaced-ID.
//   2. Each other file is moved in, after any old file of its name has been renamed in the same
//   way.
//   3. The new main file is moved in, and the old files are removed.
//
// So no main file is ever found beside the other model's data. A failure undoes the renames. If
// that fails too, or the process dies, the old files stay under their new names.
Status MoveFileSet(Os& os, const Path& from, const Path& destination, const Recipe& recipe);

}  // namespace tensorkeep
