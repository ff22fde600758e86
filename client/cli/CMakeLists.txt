set(commands backup cat cp diff du estimate gateway ls mark metric pull push quota retain rm rollback show tag tokens undelete uploads verify watch)
list(TRANSFORM commands REPLACE ".+" "commands/\\0.cc")

tk_library(tk_cli
  SOURCES
    command.cc describe.cc errors.cc forecast.cc json.cc near_names.cc progress_bar.cc relabel.cc removals.cc
    save_flags.cc slice.cc standard_output.cc table.cc
    ${commands}
  PUBLIC tk_gateway
  PRIVATE absl::strings absl::time nlohmann_json::nlohmann_json)
tk_program(tensorkeep SOURCES main.cc LINK tk_cli CLI11::CLI11)
