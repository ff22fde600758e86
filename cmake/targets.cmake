add_library(tk_options INTERFACE)
target_compile_options(tk_options INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
target_compile_definitions(tk_options INTERFACE TENSORKEEP_VERSION="${PROJECT_VERSION}")

# tk_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]): the target of one folder.
function(tk_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${name}
    PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE} $<BUILD_INTERFACE:tk_options>)
endfunction()

# tk_program(NAME SOURCES ... LINK ...)
function(tk_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LINK} tk_options)
endfunction()
