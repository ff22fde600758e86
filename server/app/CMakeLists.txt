tk_library(tk_app
  SOURCES config.cc data_folder.cc pause_detector.cc places_settings.cc readiness.cc rebuild.cc server.cc storage.cc
  PUBLIC tk_rpc tk_web
  PRIVATE spdlog::spdlog)
tk_program(tensorkeep-server
  SOURCES main.cc migrate_command.cc rebuild_command.cc
  LINK tk_app CLI11::CLI11 spdlog::spdlog)
