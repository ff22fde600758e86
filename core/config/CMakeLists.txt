tk_library(tk_config SOURCES address.cc setting.cc text_file.cc token_flags.cc toml_file.cc PUBLIC tk_os PRIVATE absl::strings)
target_include_directories(tk_config SYSTEM PRIVATE ${TOMLPLUSPLUS_INCLUDE})
