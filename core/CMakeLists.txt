add_subdirectory(kernels)

tk_library(tk_core
  SOURCES
    box.cc buffer_pool.cc byte_order.cc cast.cc digest.cc dtype.cc hash.cc manifest.cc
    manifest_check.cc manifest_parts.cc name.cc nonfinite.cc parts.cc quantity.cc remainder.cc run_plan.cc
    secret.cc source.cc state.cc status.cc stop.cc text.cc tiling.cc view.cc
  PUBLIC tk_proto absl::status absl::statusor absl::inlined_vector absl::function_ref fmt::fmt
         Threads::Threads
  PRIVATE tk_kernels absl::flat_hash_set absl::int128 absl::strings PkgConfig::openssl PkgConfig::xxhash)

add_subdirectory(config)
add_subdirectory(os)
add_subdirectory(wire)
