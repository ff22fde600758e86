find_package(Python REQUIRED COMPONENTS Development.Module)
set(PYBIND11_NOPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)

Python_add_library(tk_python MODULE calls.cc files.cc manage.cc manifests.cc memory.cc messages.cc module.cc)
add_dependencies(tk_python tensorkeep tensorkeep-server)
target_link_libraries(tk_python PRIVATE tk_transfer tk_options absl::flat_hash_map pybind11::headers)
# Debian keeps each architecture's pyconfig.h beside Python's headers.
target_compile_options(tk_python PRIVATE -idirafter ${Python_INCLUDE_DIRS}/..)
if(TENSORKEEP_CONDA_PREFIX)
  # The wheel has a C++ runtime of its own, so it must not share pybind11's state with other modules.
  target_compile_definitions(tk_python PRIVATE PYBIND11_COMPILER_TYPE="tensorkeep")
endif()
target_link_options(tk_python PRIVATE
  -Wl,--as-needed -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tk_python PROPERTIES OUTPUT_NAME _native CXX_VISIBILITY_PRESET hidden)

install(DIRECTORY tensorkeep DESTINATION . COMPONENT python EXCLUDE_FROM_ALL PATTERN __pycache__ EXCLUDE)
install(TARGETS tk_python DESTINATION tensorkeep COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS tensorkeep tensorkeep-server DESTINATION tensorkeep/bin COMPONENT python EXCLUDE_FROM_ALL)
