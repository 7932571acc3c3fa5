add_executable(data_parallel data_parallel.cpp)
target_include_directories(data_parallel PRIVATE ..)
target_link_libraries(data_parallel PRIVATE tape::distributed fmt::fmt)
tape_warnings(data_parallel)
