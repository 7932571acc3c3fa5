# Compiles src/kernels/cpu/simd once for each instruction set.
file(GLOB tape_simd_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/cpu/simd/*.cpp)

function(tape_simd_objects name)
  set(target tape_simd_${name})
  add_library(${target} OBJECT ${tape_simd_sources})
  tape_library_options(${target})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  # Eigen gets a private namespace, so that the linker never swaps our copy with an application's.
  target_compile_definitions(${target} PRIVATE TAPE_SIMD=${name} Eigen=tape_eigen_${name} EIGEN_DONT_PARALLELIZE
                                               EIGEN_NO_DEBUG EIGEN_NO_IO)
  target_compile_options(${target} PRIVATE ${ARGN})
endfunction()

tape_simd_objects(baseline)
target_sources(tape PRIVATE $<TARGET_OBJECTS:tape_simd_baseline>)

if(TAPE_AVX2 AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$" AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF"
   AND CMAKE_OBJCOPY)
  # With clang, CMake prefers lld, whose older versions lack an option that is needed below.
  set(linker ${CMAKE_LINKER})
  execute_process(COMMAND ${linker} --help OUTPUT_VARIABLE linker_help ERROR_QUIET)
  if(NOT linker_help MATCHES "--force-group-allocation")
    find_program(TAPE_GNU_LINKER ld.bfd)
    if(NOT TAPE_GNU_LINKER)
      message(FATAL_ERROR "The AVX2 kernels need GNU ld (binutils). Install it, or set TAPE_AVX2=OFF")
    endif()
    set(linker ${TAPE_GNU_LINKER})
  endif()
  tape_simd_objects(avx2 -mavx2 -mfma -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  # These objects hold AVX2 copies of inline functions such as std::min, which the linker could hand to
  # callers on any processor. So they become one object whose only global symbol is the entry point.
  set(isolated ${PROJECT_BINARY_DIR}/tape_simd_avx2.o)
  add_custom_command(
    OUTPUT ${isolated}
    COMMAND ${linker} -r --force-group-allocation -o ${isolated} $<TARGET_OBJECTS:tape_simd_avx2>
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=tape_simd_avx2 ${isolated}
    DEPENDS tape_simd_avx2 $<TARGET_OBJECTS:tape_simd_avx2>
    COMMENT "Isolating the AVX2 kernels"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(tape PRIVATE ${isolated})
  target_compile_definitions(tape PRIVATE TAPE_WITH_AVX2)
endif()
