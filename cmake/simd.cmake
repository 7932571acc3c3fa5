# Compiles src/kernels/cpu/simd once for each instruction set.
set(tape_simd_dir ${PROJECT_SOURCE_DIR}/src/kernels/cpu/simd)
file(GLOB tape_simd_sources CONFIGURE_DEPENDS ${tape_simd_dir}/*.cpp)

# tape_simd_objects(NAME SOURCE...)
function(tape_simd_objects name)
  set(target tape_simd_${name})
  add_library(${target} OBJECT ${ARGN})
  tape_library_options(${target})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen)
  # Eigen gets a private namespace, so that the linker never swaps our copy with an application's.
  target_compile_definitions(${target} PRIVATE TAPE_SIMD=${name} Eigen=tape_eigen_${name} EIGEN_DONT_PARALLELIZE
                                               EIGEN_NO_DEBUG EIGEN_NO_IO)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    # GCC's early scheduler would start so many loads that a product's sums no longer fit the registers.
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-schedule-insns>)
  endif()
  # For scripts/sanitize. UBSan's pointer checks triple the time to compile these loops, and ASan sees each access.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Sanitize>:-fno-sanitize=null,object-size,alignment,pointer-overflow>)
endfunction()

# tape_isolate_simd(NAME LINKER FLAG...)
# With these flags the objects hold AVX copies of inline functions such as std::min, which the linker could hand
# to callers on any processor. So they become one object whose only global symbol is the entry point.
function(tape_isolate_simd name linker)
  set(target tape_simd_${name})
  target_compile_options(${target} PRIVATE ${ARGN} -fno-lto $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
  set(isolated ${PROJECT_BINARY_DIR}/${target}.o)
  add_custom_command(
    OUTPUT ${isolated}
    COMMAND ${linker} -r --force-group-allocation -o ${isolated} $<TARGET_OBJECTS:${target}>
    COMMAND ${CMAKE_OBJCOPY} --keep-global-symbol=${target} ${isolated}
    DEPENDS ${target} $<TARGET_OBJECTS:${target}>
    COMMENT "Isolating the ${name} kernels"
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(tape PRIVATE ${isolated})
endfunction()

tape_simd_objects(baseline ${tape_simd_sources})
target_sources(tape PRIVATE $<TARGET_OBJECTS:tape_simd_baseline>)

set(tape_avx2_flags -mavx2 -mfma -mf16c)
if(TAPE_AVX2 AND tape_on_x86_64 AND NOT TAPE_QUICK_BUILD AND CMAKE_EXECUTABLE_FORMAT STREQUAL "ELF" AND CMAKE_OBJCOPY)
  # With clang, CMake prefers lld, whose older versions lack an option that the isolation needs.
  set(linker ${CMAKE_LINKER})
  execute_process(COMMAND ${linker} --help OUTPUT_VARIABLE linker_help ERROR_QUIET)
  if(NOT linker_help MATCHES "--force-group-allocation")
    find_program(TAPE_GNU_LINKER ld.bfd)
    if(NOT TAPE_GNU_LINKER)
      message(FATAL_ERROR "The AVX2 kernels need GNU ld (binutils). Install it, or set TAPE_AVX2=OFF")
    endif()
    set(linker ${TAPE_GNU_LINKER})
  endif()
  tape_simd_objects(avx2 ${tape_simd_sources})
  tape_isolate_simd(avx2 ${linker} ${tape_avx2_flags})
  set(wide_sources avx512/entry avx512/element_loops attention_loops chain_loops convert_loops depthwise_loops gemm
                   layer_endings linalg_loops random_loops reduce_loops row_loops)
  list(TRANSFORM wide_sources REPLACE "(.+)" "${tape_simd_dir}/\\1.cpp")
  tape_simd_objects(avx512 ${wide_sources})
  target_compile_definitions(tape_simd_avx512 PRIVATE TAPE_WIDE_REGISTERS)
  # GCC 12 warns about the undefined registers in its own AVX-512 header.
  tape_isolate_simd(avx512 ${linker} -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c
                    "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized;-Wno-maybe-uninitialized>")
  target_compile_definitions(tape PRIVATE TAPE_WITH_AVX2)

  # glibc 2.35 was the first to have all the functions that we call.
  if(TAPE_LIBMVEC)
    include(CheckLibraryExists)
    check_library_exists(mvec _ZGVdN8v_tanf "" TAPE_LIBMVEC_FOUND)
    set(tape_with_libmvec ${TAPE_LIBMVEC_FOUND})
  endif()
endif()

if(tape_with_libmvec)
  target_compile_definitions(tape_simd_avx2 PRIVATE TAPE_WITH_LIBMVEC)
  target_compile_definitions(tape_simd_avx512 PRIVATE TAPE_WITH_LIBMVEC)
  target_link_libraries(tape PRIVATE $<BUILD_INTERFACE:mvec>)
elseif(TAPE_LIBMVEC AND NOT TAPE_LIBMVEC STREQUAL "AUTO")
  message(FATAL_ERROR "TAPE_LIBMVEC is ON, but it needs the AVX2 kernels and glibc 2.35 or later")
endif()
