find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

tk_library(tk_testing SOURCES support/boxes.cc support/test_os.cc support/testing.cc PUBLIC tk_os GTest::gtest)

# tk_test(FOLDER LINK ... SOURCES ... [ENVIRONMENT NAME=VALUE]): one program for each folder of
# tests, and one ctest entry for each test in it.
function(tk_test folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "ENVIRONMENT" "SOURCES;LINK")
  list(TRANSFORM arg_SOURCES PREPEND ${PROJECT_SOURCE_DIR}/tests/${folder}/)
  tk_program(${folder}-tests SOURCES ${arg_SOURCES} LINK ${arg_LINK} tk_testing GTest::gtest_main)
  # Assertions expand into much code that is run once.
  target_compile_options(${folder}-tests PRIVATE -O0)
  set(properties TIMEOUT 900)
  if(arg_ENVIRONMENT)
    list(APPEND properties ENVIRONMENT ${arg_ENVIRONMENT})
  endif()
  gtest_discover_tests(${folder}-tests TEST_PREFIX ${folder}. NO_PRETTY_VALUES
    DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120 PROPERTIES ${properties})
endfunction()

tk_test(core LINK tk_format tk_wire tk_kernels SOURCES
  box_test.cc delta_test.cc framing_test.cc kernels_test.cc manifest_test.cc range_reader_test.cc
  typed_text_test.cc values_test.cc)
tk_test(server LINK tk_app SOURCES
  caches_test.cc catalog_test.cc guard_test.cc object_store_test.cc s3_test.cc segments_test.cc)
tk_test(client LINK tk_cli SOURCES
  cli_text_test.cc damaged_files_test.cc diff_ranks_test.cc pull_test.cc safetensors_test.cc)
tk_test(service LINK tk_app tk_transfer spdlog::spdlog SOURCES
  bulk_channels_test.cc damage_test.cc deltas_test.cc fixture.cc health_test.cc job_test.cc
  local_read_test.cc many_ranks_test.cc quota_test.cc recovery_test.cc retention_test.cc
  reuse_test.cc round_trip_test.cc shards_test.cc shared_write_test.cc sharing_test.cc
  source_test.cc stored_bytes_test.cc trash_test.cc update_test.cc watch_test.cc)

add_subdirectory(faults)
add_subdirectory(fuzz)

pkg_check_modules(libssl REQUIRED IMPORTED_TARGET libssl)
tk_program(tensorkeep-probe
  SOURCES bench/programs/probe_main.cc bench/programs/probes.cc bench/programs/relay.cc
  LINK tk_os PkgConfig::libssl)

if(NOT TENSORKEEP_FEWER_TESTS)
  tk_program(tensorkeep-bench
    SOURCES bench/programs/discarding_store.cc bench/programs/main.cc bench/programs/wire.cc
    LINK tk_app tk_client nlohmann_json::nlohmann_json)
  tk_program(tensorkeep-ranks
    SOURCES bench/programs/heap_meter.cc bench/programs/ranks_main.cc LINK tk_client tk_testing)
  tk_program(tensorkeep-growth SOURCES bench/programs/growth_main.cc LINK tk_client tk_testing)
endif()
