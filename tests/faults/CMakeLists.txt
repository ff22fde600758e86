tk_library(tk_fault_testing
  SOURCES node.cc rig.cc run_model.cc sample.cc scenarios.cc simulated_disk.cc
  PUBLIC tk_app tk_transfer tk_testing
  PRIVATE spdlog::spdlog)

tk_test(faults LINK tk_fault_testing SOURCES
  io_error_test.cc lost_catalog_test.cc power_loss_test.cc race_test.cc rot_test.cc)

# `./dev soak` runs every case. These strides are prime, so that they fall in step with no pattern.
if(TENSORKEEP_FEWER_TESTS)
  set_tests_properties(faults PROPERTIES ENVIRONMENT TENSORKEEP_STRIDE=97)
else()
  set_tests_properties(faults PROPERTIES ENVIRONMENT TENSORKEEP_STRIDE=29)
  tk_program(tensorkeep-job SOURCES job_main.cc LINK tk_fault_testing)
endif()
