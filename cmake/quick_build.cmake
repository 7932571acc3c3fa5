# TAPE_QUICK_BUILD: optimises little, and compiles the vector loops once, for the machine that builds them.
target_compile_options(tape_engine PRIVATE -Og)
foreach(target IN ITEMS tape tape_simd_baseline)
  # The interpreters' steps end in calls that must become jumps.
  target_compile_options(${target} PRIVATE -O1 -ftree-vectorize -foptimize-sibling-calls)
endforeach()

# Few units share the most headers, but the loops come in halves, or one core would be left to finish them alone.
set_target_properties(tape tape_engine PROPERTIES UNITY_BUILD_BATCH_SIZE 40)
set_target_properties(tape_simd_baseline PROPERTIES UNITY_BUILD_BATCH_SIZE 10)
foreach(target IN ITEMS tape tape_engine tape_simd_baseline)
  # GCC otherwise collects its garbage from 128 MB on, again and again.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=800000>)
endforeach()

if(TAPE_AVX2 AND tape_on_x86_64 AND NOT CMAKE_CROSSCOMPILING)
  include(CheckCXXSourceRuns)
  check_cxx_source_runs([[int main() { return !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"); }]]
                        TAPE_HOST_HAS_AVX2)
  if(TAPE_HOST_HAS_AVX2)
    target_compile_options(tape_simd_baseline PRIVATE ${tape_avx2_flags})
  endif()
endif()
