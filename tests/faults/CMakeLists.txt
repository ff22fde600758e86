tk_library(tk_fault_testing
  SOURCES
    harness/node.cc harness/rig.cc harness/sample.cc harness/sampling.cc harness/scenarios.cc
    harness/simulated_disk.cc
  PUBLIC tk_app tk_transfer tk_testing
  PRIVATE spdlog::spdlog)

# `./dev soak` runs every case. These strides are prime, so that they fall in step with no pattern.
if(TENSORKEEP_FEWER_TESTS)
  set(stride 97)
else()
  set(stride 29)
endif()

tk_program(tensorkeep-job SOURCES job_main.cc LINK tk_fault_testing)

tk_test(faults LINK tk_fault_testing spdlog::spdlog ENVIRONMENT TENSORKEEP_STRIDE=${stride} SOURCES
  harness/cluster.cc harness/promises.cc harness/run_driver.cc io_error_test.cc journal_test.cc
  lost_catalog_test.cc power_loss_test.cc race_test.cc rot_test.cc segment_race_test.cc
  upgrade_test.cc)
target_compile_definitions(faults-tests PRIVATE TENSORKEEP_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
