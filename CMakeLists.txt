cmake_minimum_required(VERSION 3.21)
project(gradkern VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Header-only tensor kernels with their gradients")

option(GRADKERN_OPENMP "Run on OpenMP's threads, where the compiler has it" ON)
option(GRADKERN_CUDA "Provide gradkern::cuda, and build the GPU's programs with nvcc" OFF)
option(GRADKERN_EMULATOR "Build the GPU's programs to run on the CPU instead" OFF)
option(GRADKERN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(GRADKERN_BUILD_EXAMPLES "Build the examples and the demo" ${PROJECT_IS_TOP_LEVEL})
option(GRADKERN_BUILD_BENCHMARKS "Build the benchmarks" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
endif()

include(cmake/dependencies.cmake)
gradkern_require(xsimd)
gradkern_require(Eigen3)

add_library(gradkern INTERFACE)
add_library(gradkern::gradkern ALIAS gradkern)
target_compile_features(gradkern INTERFACE cxx_std_20)
target_include_directories(gradkern INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(gradkern INTERFACE xsimd Eigen3::Eigen)
if(GRADKERN_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(gradkern INTERFACE OpenMP::OpenMP_CXX)
  endif()
endif()

# For this project's own programs. A consumer inherits no flags.
add_library(gradkern_warnings INTERFACE)
target_compile_options(gradkern_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

include(cmake/cuda.cmake)

if(GRADKERN_BUILD_TESTS)
  enable_testing()
  add_custom_target(tests)  # all that ctest runs
  add_subdirectory(tests)
endif()
if(GRADKERN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GRADKERN_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
