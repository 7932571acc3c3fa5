# A user's project, which scripts/check-install builds against an installed tape.
cmake_minimum_required(VERSION 3.22)
project(tape_user LANGUAGES CXX)

find_package(tape 0.1 REQUIRED)
add_executable(doc_code ${DOC_CODE})
target_link_libraries(doc_code PRIVATE tape::tape)
