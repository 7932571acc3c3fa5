# An enclosing project may have brought its own copies.
# No version is asked for: Eigen 5's package refuses a request for 3.4.
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 REQUIRED NO_MODULE)
  if(Eigen3_VERSION VERSION_LESS 3.4)
    message(FATAL_ERROR "tape needs Eigen 3.4 or later, but found ${Eigen3_VERSION}")
  endif()
endif()
if(NOT TARGET fmt::fmt)
  find_package(fmt REQUIRED)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.9 REQUIRED)
endif()
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)

find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "OpenMP was not found, so tape will use one thread and no oneDNN")
endif()

string(REGEX MATCH "^(x86_64|AMD64|amd64)$" tape_on_x86_64 "${CMAKE_SYSTEM_PROCESSOR}")

# Found by its files, because Debian's CMake package for it demands OpenCL's headers too. On other processors it
# must be asked for: we have not tested it there, and its usual builds have only a reference product.
set(tape_with_onednn OFF)
if(TAPE_ONEDNN AND (tape_on_x86_64 OR NOT TAPE_ONEDNN STREQUAL "AUTO"))
  find_path(TAPE_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.h)
  find_library(TAPE_ONEDNN_LIBRARY dnnl)
  if(TAPE_ONEDNN_INCLUDE_DIR AND TAPE_ONEDNN_LIBRARY AND OpenMP_CXX_FOUND)
    set(tape_with_onednn ON)
  elseif(NOT TAPE_ONEDNN STREQUAL "AUTO")
    message(FATAL_ERROR "TAPE_ONEDNN is ON, but oneDNN (Debian: libdnnl-dev) or OpenMP was not found")
  endif()
endif()
message(STATUS "tape: oneDNN ${tape_with_onednn}")
