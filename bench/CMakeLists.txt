gradkern_require(CLI11)

# What the CPU's programs and the GPU's share.
add_library(bench_rows STATIC support/layers.cpp support/report.cpp support/rows.cpp)
target_include_directories(bench_rows PUBLIC .)
target_compile_definitions(bench_rows PUBLIC GRADKERN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(bench_rows PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>
                                         $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fopenmp-simd>)
target_link_libraries(bench_rows PUBLIC gradkern_kernels gradkern_warnings)

add_custom_target(benchmarks)
if(TARGET gradkern::cuda)
  add_subdirectory(cuda)
  return()  # so that a GPU machine needs no Google Benchmark
endif()

gradkern_require(benchmark)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(bench_support STATIC
  support/machine.cpp support/operand.cpp support/options.cpp support/suite.cpp)
target_link_libraries(bench_support
  PUBLIC bench_rows gradkern OpenMP::OpenMP_CXX
  PRIVATE benchmark::benchmark CLI11::CLI11)

# oneDNN is optional. Version 2 has another interface, and is too slow to be a fair peer.
find_package(dnnl CONFIG QUIET)
if(dnnl_FOUND AND dnnl_VERSION VERSION_GREATER_EQUAL 3 AND DNNL_CPU_THREADING_RUNTIME STREQUAL OMP)
  message(STATUS "Benchmarks run beside oneDNN ${dnnl_VERSION}")
  set(GRADKERN_HAS_ONEDNN ON CACHE INTERNAL "")
  target_sources(bench_support PRIVATE support/onednn.cpp)
  target_compile_definitions(bench_support PUBLIC GRADKERN_HAS_ONEDNN)
  target_link_libraries(bench_support PUBLIC DNNL::dnnl)
  # conda-forge's build needs the newer libstdc++ and libgomp that lie beside it. The whole program
  # then runs on those, so both sides still share one pool of threads.
  set(CMAKE_SKIP_BUILD_RPATH ON)
  if(GRADKERN_COMPILED)
    target_link_options(bench_support INTERFACE LINKER:-rpath,$<TARGET_FILE_DIR:gradkern_compiled>)
  endif()
  target_link_options(bench_support INTERFACE LINKER:-rpath,$<TARGET_FILE_DIR:DNNL::dnnl>
                      $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
else()
  message(STATUS "Benchmarks run without oneDNN: found no version 3 on OpenMP in CMAKE_PREFIX_PATH")
  set(GRADKERN_HAS_ONEDNN OFF CACHE INTERNAL "")
  unset(dnnl_DIR CACHE)  # so that the next run looks again
endif()

# g++ 12 finds the deliberately undefined vectors of its own AVX-512 header when Eigen uses them.
set_source_files_properties(spd/eigen.cpp PROPERTIES COMPILE_OPTIONS
  "$<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>;$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>")

foreach(family conv pool softmax spd)
  file(GLOB sources CONFIGURE_DEPENDS ${family}/*.cpp)
  if(NOT GRADKERN_HAS_ONEDNN)
    list(FILTER sources EXCLUDE REGEX "/onednn\\.cpp$")
  endif()
  if(sources)
    add_executable(bench_${family} ${sources})
    target_link_libraries(bench_${family} PRIVATE bench_support)
    add_dependencies(benchmarks bench_${family})
  endif()
endforeach()

# It compiles its own kernels, for the instruction set that the flags select.
file(GLOB sources CONFIGURE_DEPENDS tune/*.cpp)
add_executable(bench_tune EXCLUDE_FROM_ALL ${sources})
target_link_libraries(bench_tune PRIVATE bench_rows gradkern)
