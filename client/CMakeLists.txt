add_subdirectory(lib)
add_subdirectory(formats)
add_subdirectory(transfer)
add_subdirectory(cli)
