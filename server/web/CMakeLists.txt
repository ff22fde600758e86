# The page's files go into the program as raw strings.
set(page_files index.html style.css page.js charts.js curves.js text.js)
set(PAGE_FILES "")
foreach(name IN LISTS page_files)
  file(READ page/${name} text)
  string(APPEND PAGE_FILES "    {\"${name}\", R\"page(${text})page\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
endforeach()
configure_file(page_files.cc.in page_files.cc @ONLY)

tk_library(tk_web
  SOURCES api.cc layers.cc metrics.cc web_server.cc ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc
  PUBLIC tk_access tk_http
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::prometheus)
