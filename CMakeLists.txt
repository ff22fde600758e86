cmake_minimum_required(VERSION 3.25)
project(Tensorkeep VERSION 0.1.0 LANGUAGES CXX)

option(TENSORKEEP_BUILD_TESTS "Build the tests, the benchmark and the examples" ON)
option(TENSORKEEP_FEWER_TESTS "For builds that run slowly: fewer faults, and no benchmark" OFF)
option(TENSORKEEP_BUILD_PYTHON "Build the Python package; needs Python's headers and pybind11" OFF)
set(TENSORKEEP_CONDA_PREFIX "" CACHE PATH "The conda environment whose libraries the packages carry")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(server)
add_subdirectory(client)
add_custom_target(programs DEPENDS tensorkeep tensorkeep-server)

include(cmake/install.cmake)
include(cmake/debian.cmake)

if(TENSORKEEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
