tk_library(tk_app SOURCES data_folder.cc server.cc PUBLIC tk_rpc PRIVATE spdlog::spdlog)
tk_program(tensorkeep-server SOURCES main.cc rebuild_command.cc LINK tk_app CLI11::CLI11 spdlog::spdlog)
