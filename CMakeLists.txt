cmake_minimum_required(VERSION 3.21)

file(STRINGS include/gradkern/version.hpp version REGEX "^#define GRADKERN_VERSION_[A-Z]+ [0-9]+$")
list(TRANSFORM version REPLACE "^.* " "")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/gradkern/version.hpp)

project(gradkern VERSION ${version} LANGUAGES CXX
        DESCRIPTION "Header-only tensor kernels with their gradients")

option(GRADKERN_COMPILED "Build gradkern::compiled, which picks an instruction set at run time" OFF)
set(GRADKERN_LEVELS all CACHE STRING
    "Its instruction sets: all, native, or on x86-64 some of sse, avx2 and avx512")
option(GRADKERN_OPENMP "Run on OpenMP's threads, where the compiler has it" ON)
option(GRADKERN_EIGEN "Provide Eigen, which only SPD matrices need" ON)
set(GRADKERN_CUDA OFF CACHE STRING
    "Provide gradkern::cuda, and build the GPU's programs: ON, OFF, or AUTO for where nvcc is found")
option(GRADKERN_EMULATOR "Build the GPU's programs to run on the CPU instead" OFF)
option(GRADKERN_INSTALL "Add the rules that install gradkern" ${PROJECT_IS_TOP_LEVEL})
option(GRADKERN_BUILD_TESTS "Build the tests" OFF)
option(GRADKERN_PACKAGE_TESTS "Among them, those of installing gradkern and of taking it in" ON)
option(GRADKERN_BUILD_EXAMPLES "Build the examples and the demo" OFF)
option(GRADKERN_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(GRADKERN_PYTHON "Build the extensions of the Python package, as pip does" OFF)

if(GRADKERN_PYTHON)
  set(GRADKERN_COMPILED ON)
  if(APPLE)
    set(GRADKERN_OPENMP OFF)  # PyTorch brings a libomp, and a second one aborts the process
  endif()
endif()
foreach(option COMPILED BUILD_TESTS BUILD_EXAMPLES BUILD_BENCHMARKS)
  if(GRADKERN_${option} AND NOT GRADKERN_EIGEN)
    message(FATAL_ERROR "GRADKERN_${option} needs GRADKERN_EIGEN=ON.")
  endif()
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND NOT CMAKE_CXX_FLAGS MATCHES "-O")
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  find_program(GRADKERN_CCACHE ccache DOC "Speeds up a second build. OFF does without it")
  foreach(language CXX CUDA)
    if(GRADKERN_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
      set(CMAKE_${language}_COMPILER_LAUNCHER ${GRADKERN_CCACHE})
    endif()
  endforeach()
endif()

include(cmake/consumer.cmake)
include(cmake/dependencies.cmake)

# The installed package finds the dependencies anew, on the machine that uses it.
add_library(gradkern INTERFACE)
add_library(gradkern::gradkern ALIAS gradkern)
target_compile_features(gradkern INTERFACE cxx_std_20)
target_include_directories(gradkern INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
gradkern_require(xsimd)
target_link_libraries(gradkern INTERFACE $<BUILD_INTERFACE:xsimd>)
if(GRADKERN_EIGEN)
  gradkern_require(Eigen3)
  target_link_libraries(gradkern INTERFACE $<BUILD_INTERFACE:Eigen3::Eigen>)
endif()
if(GRADKERN_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(gradkern INTERFACE $<BUILD_INTERFACE:OpenMP::OpenMP_CXX>)
  endif()
endif()

add_library(gradkern_native INTERFACE)
add_library(gradkern::native ALIAS gradkern_native)
set_target_properties(gradkern_native PROPERTIES EXPORT_NAME native)
target_link_libraries(gradkern_native INTERFACE gradkern)
target_compile_options(gradkern_native INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-march=native>)

# For this project's own programs. A consumer inherits no flags.
add_library(gradkern_warnings INTERFACE)
target_compile_options(gradkern_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

include(cmake/cuda.cmake)

# This project's own programs link to gradkern_kernels, and so share one build of each kernel.
if(GRADKERN_COMPILED)
  include(cmake/levels.cmake)
  add_subdirectory(src)
  add_library(gradkern_kernels ALIAS gradkern_compiled)
else()
  add_library(gradkern_kernels ALIAS gradkern)
endif()

if(GRADKERN_INSTALL)
  include(cmake/install.cmake)
endif()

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
if(GRADKERN_PYTHON)
  add_subdirectory(python)
endif()
