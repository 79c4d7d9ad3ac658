# libFuzzer programs for the shape checks of each family, for views, and for the .npy reader.
# To see the arguments of an input that failed, run its fuzzer on it with GRADKERN_FUZZ_TRACE=1.
# Then keep it as an ordinary test, in a limits_*test.cpp.
option(GRADKERN_FUZZ "Build the libFuzzer programs, which need clang" OFF)
if(NOT GRADKERN_FUZZ)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
  message(FATAL_ERROR "GRADKERN_FUZZ needs clang, for libFuzzer")
endif()

set(GRADKERN_FUZZ_SECONDS 60 CACHE STRING "How long ctest runs each fuzzer")
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
# The optimiser and these checks would take minutes to compile, on kernels that few inputs reach.
set(cheaply -O0 -gline-tables-only -fno-sanitize=null,alignment,vptr,function
            -fno-sanitize-address-use-after-scope -fno-sanitize-coverage=trace-cmp,stack-depth)

add_custom_target(fuzzers)
foreach(name npy views conv norm pool resample softmax spd)
  add_executable(fuzz_${name} ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE gradkern gradkern_warnings)
  target_compile_options(fuzz_${name} PRIVATE ${sanitizers} ${cheaply} -UNDEBUG)
  target_link_options(fuzz_${name} PRIVATE ${sanitizers})
  add_dependencies(fuzzers fuzz_${name})

  # The corpus grows from run to run. An input that fails is saved beside it.
  set(corpus ${CMAKE_CURRENT_BINARY_DIR}/${name}-corpus)
  file(MAKE_DIRECTORY ${corpus})
  set(options -max_total_time=${GRADKERN_FUZZ_SECONDS} -max_len=160 -len_control=0 -timeout=10
              -malloc_limit_mb=256 -entropic_scale_per_exec_time=1 -artifact_prefix=${name}-)
  if(name STREQUAL npy)
    list(APPEND options -dict=${CMAKE_CURRENT_SOURCE_DIR}/npy.dict)
  endif()
  add_test(NAME fuzz_${name} COMMAND fuzz_${name} ${options} ${corpus})
endforeach()
add_dependencies(tests fuzzers)

# The reader is compiled again, so that it is instrumented.
set(examples ${PROJECT_SOURCE_DIR}/examples)
target_sources(fuzz_npy PRIVATE ${examples}/support/npy.cpp ${examples}/support/npy_header.cpp)
target_compile_options(fuzz_npy PRIVATE -O1 -fsanitize-coverage=trace-cmp)
target_include_directories(fuzz_npy PRIVATE ${examples})
