# A project of its own, which builds the examples against an installed Tensorkeep.
cmake_minimum_required(VERSION 3.25)
project(TensorkeepExamples LANGUAGES CXX)

find_package(Tensorkeep 0.1 REQUIRED)

add_executable(save-and-load ../save_and_load.cc)
target_link_libraries(save-and-load PRIVATE Tensorkeep::client)

add_executable(sample-model ../sample_model.cc)
target_link_libraries(sample-model PRIVATE Tensorkeep::transfer)
