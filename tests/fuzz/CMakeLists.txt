tk_library(tk_fuzz_targets
  SOURCES file_seeds.cc files.cc manifests.cc targets.cc
  PUBLIC tk_segments tk_testing tk_transfer
  PRIVATE PkgConfig::zlib)

tk_test(fuzz LINK tk_fuzz_targets SOURCES fuzz_test.cc)

if(TENSORKEEP_LIBFUZZER)
  # Only the coverage of what is being tested should steer the fuzzer.
  target_compile_options(tk_fuzz_targets PUBLIC -fno-sanitize=fuzzer-no-link)
  tk_program(fuzzer SOURCES fuzzer.cc LINK tk_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  target_compile_options(tk_fuzz_targets PRIVATE -O0)
  # Compiled without being linked, so that warnings and clang-tidy reach it.
  add_library(tk_fuzzer_entry OBJECT fuzzer.cc)
  target_link_libraries(tk_fuzzer_entry PRIVATE tk_fuzz_targets tk_options)
endif()
