# Defines Tensorkeep::client, and Tensorkeep::transfer for files.
include(${CMAKE_CURRENT_LIST_DIR}/client_dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/TensorkeepTargets.cmake)
