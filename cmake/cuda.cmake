# The target gradkern::cuda, and gradkern_add_kernels(TARGET SOURCES...) for this project's own
# .cu files. With GRADKERN_EMULATOR the C++ compiler builds those, against tests/emulator.
if(GRADKERN_CUDA STREQUAL "AUTO")
  include(cmake/find_nvcc.cmake)
endif()
if(GRADKERN_CUDA AND GRADKERN_EMULATOR)
  message(FATAL_ERROR "GRADKERN_CUDA and GRADKERN_EMULATOR each need a build folder of their own.")
endif()

if(GRADKERN_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
    set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "The GPUs to compile for: 80 or newer")
  endif()
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_ID STREQUAL NVIDIA AND CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
    message(FATAL_ERROR "gradkern needs nvcc 12 or newer for C++20, but ${CMAKE_CUDA_COMPILER} "
                        "is ${CMAKE_CUDA_COMPILER_VERSION}. Set CUDACXX to a newer one.")
  endif()
  find_package(CUDAToolkit REQUIRED)
  # Hopper's kernels need sm_90a. That runs on no later card, so a plain 90 keeps its PTX too.
  string(TOUPPER "CMAKE_CUDA_ARCHITECTURES_${CMAKE_CUDA_ARCHITECTURES}" spelled_out)
  string(REPLACE "-" "_" spelled_out "${spelled_out}")
  if("${${spelled_out}}" MATCHES "90")  # native, all or all-major
    set(CMAKE_CUDA_ARCHITECTURES ${${spelled_out}})
  endif()
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90-real$" "90a-real")
  list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90a-real;90-virtual")
endif()

gradkern_allow_cuda_20()

# The headers alone: the CUDA back end needs none of xsimd, Eigen and OpenMP. It is always
# installed, since installing needs no toolkit.
add_library(gradkern_cuda INTERFACE)
set_target_properties(gradkern_cuda PROPERTIES EXPORT_NAME cuda)
target_compile_features(gradkern_cuda INTERFACE cxx_std_20)
target_include_directories(gradkern_cuda INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

if(NOT GRADKERN_CUDA AND NOT GRADKERN_EMULATOR)
  return()
endif()
add_library(gradkern::cuda ALIAS gradkern_cuda)

if(GRADKERN_CUDA)
  target_link_libraries(gradkern_cuda INTERFACE $<BUILD_INTERFACE:CUDA::cudart_static>)
else()
  find_package(Boost CONFIG REQUIRED COMPONENTS context)
  # Shared, so that a program and the compiled library see one device.
  add_library(gradkern_emulator SHARED tests/emulator/emulator.cpp tests/emulator/hopper.cpp
              tests/emulator/tensor_core.cpp)
  target_compile_features(gradkern_emulator PUBLIC cxx_std_20)
  target_include_directories(gradkern_emulator INTERFACE tests/emulator PRIVATE include)
  target_compile_options(gradkern_emulator PRIVATE -O3)
  target_link_libraries(gradkern_emulator PRIVATE Boost::context gradkern_warnings)
  # Kernels read one type's bytes as another's, and hold pragmas for nvcc.
  target_compile_options(gradkern_emulator PUBLIC -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(gradkern_cuda INTERFACE $<BUILD_INTERFACE:gradkern_emulator>)
endif()

# Also for C++ files that call the CUDA runtime.
function(gradkern_add_kernels target)
  target_sources(${target} PRIVATE ${ARGN})
  target_link_libraries(${target} PRIVATE gradkern::cuda gradkern_warnings)
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 20)
  if(GRADKERN_EMULATOR)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
    target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/tests/emulator)
  endif()
endfunction()
