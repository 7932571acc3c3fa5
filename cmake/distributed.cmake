set(TAPE_MPI AUTO CACHE STRING "Build tape::distributed on MPI: AUTO, ON or OFF")
set_property(CACHE TAPE_MPI PROPERTY STRINGS AUTO ON OFF)

set(tape_with_mpi OFF)
if(TAPE_MPI)
  # Only MPI's C calls are used, so its old C++ bindings are left out.
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3.0 QUIET COMPONENTS CXX)
  if(MPI_CXX_FOUND)
    set(tape_with_mpi ON)
  elseif(NOT TAPE_MPI STREQUAL "AUTO")
    message(FATAL_ERROR "TAPE_MPI is ON, but MPI 3 or later (Debian: libopenmpi-dev) was not found")
  endif()
endif()
message(STATUS "tape: MPI ${tape_with_mpi}")
if(NOT tape_with_mpi)
  return()
endif()

list(JOIN MPI_CXX_LIBRARIES " " tape_mpi_libraries)
string(STRIP "${MPI_CXX_LINK_FLAGS} ${tape_mpi_libraries}" tape_mpi_link_flags)
tape_add_component(distributed DESCRIPTION "Data-parallel training for tape, over MPI"
                   PC_LIBS "${tape_mpi_link_flags}" FIND "find_dependency(MPI COMPONENTS CXX)")
target_link_libraries(tape_distributed PRIVATE MPI::MPI_CXX)

if(TAPE_EXAMPLES)
  add_subdirectory(examples/data_parallel)
endif()
