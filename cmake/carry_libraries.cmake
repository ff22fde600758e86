# CPack runs this in the conda build, after it has staged the packages and before it writes them.
set(staged ${CPACK_TEMPORARY_DIRECTORY})
execute_process(
  COMMAND python3 ${CMAKE_CURRENT_LIST_DIR}/../tools/carry_libraries.py
          --prefix ${CPACK_TENSORKEEP_CONDA_PREFIX}
          --libraries ${staged}/carried/usr/lib/tensorkeep
          --licences ${staged}/carried/usr/share/tensorkeep/third-party-licences.txt
          --search-path $ORIGIN/../lib/tensorkeep
          ${staged}/cli/usr/bin/tensorkeep ${staged}/server/usr/bin/tensorkeep-server
  COMMAND_ERROR_IS_FATAL ANY)
