add_subdirectory(tensor/kernels)

tk_library(tk_core
  SOURCES
    base/buffer_pool.cc base/hash.cc base/parallel.cc base/quantity.cc base/secret.cc base/status.cc
    base/stop.cc base/text.cc
    tensor/box.cc tensor/byte_order.cc tensor/cast.cc tensor/dtype.cc tensor/nonfinite.cc
    tensor/tiling.cc
    manifest/check.cc manifest/forecast.cc manifest/manifest.cc manifest/name.cc manifest/parts.cc
    manifest/rank_parts.cc manifest/source.cc manifest/splitting.cc manifest/state.cc
    manifest/view.cc
  PUBLIC tk_proto absl::status absl::statusor absl::inlined_vector absl::function_ref fmt::fmt
         Threads::Threads
  PRIVATE tk_kernels absl::flat_hash_set absl::int128 absl::strings PkgConfig::openssl PkgConfig::xxhash)

add_subdirectory(config)
add_subdirectory(format)
add_subdirectory(http)
add_subdirectory(os)
add_subdirectory(wire)
