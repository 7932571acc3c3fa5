find_path(TAPE_PCRE2_INCLUDE_DIR pcre2.h)
find_library(TAPE_PCRE2_LIBRARY pcre2-8)
if(NOT (TAPE_PCRE2_INCLUDE_DIR AND TAPE_PCRE2_LIBRARY))
  message(STATUS "The GPT-2 example is left out: PCRE2 (Debian: libpcre2-dev) was not found")
  return()
endif()

add_library(gpt2_parts STATIC checkpoint.cpp files.cpp model_folder.cpp options.cpp pattern.cpp tokenizer.cpp
                              training.cpp vocabulary.cpp)
target_include_directories(gpt2_parts INTERFACE .)
target_include_directories(gpt2_parts SYSTEM PRIVATE ${TAPE_PCRE2_INCLUDE_DIR})
target_link_libraries(gpt2_parts PUBLIC tape::tape fmt::fmt nlohmann_json::nlohmann_json
                                 PRIVATE ZLIB::ZLIB ${TAPE_PCRE2_LIBRARY})
tape_warnings(gpt2_parts)

add_executable(gpt2 main.cpp)
target_link_libraries(gpt2 PRIVATE gpt2_parts)
tape_warnings(gpt2)

# For the checks in tests/gpt2.
add_executable(gpt2_probe EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/gpt2/probe.cpp)
target_link_libraries(gpt2_probe PRIVATE gpt2_parts)
tape_warnings(gpt2_probe)
