# The emulator builds only these, for clang-tidy to read.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
add_library(bench_cuda_kernels OBJECT EXCLUDE_FROM_ALL)
gradkern_add_kernels(bench_cuda_kernels ${kernels})
target_link_libraries(bench_cuda_kernels PUBLIC bench_rows gradkern::cuda)
if(GRADKERN_EMULATOR)
  return()
endif()

# NVIDIA's Python wheels hold the library under its versioned name alone.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY OR NOT TARGET CUDA::cusolver)
  message(STATUS "No GPU benchmark: it needs cuSOLVER, and cuDNN 9 in CMAKE_PREFIX_PATH")
  set(GRADKERN_HAS_CUDNN OFF CACHE INTERNAL "")
  return()
endif()
set(GRADKERN_HAS_CUDNN ON CACHE INTERNAL "")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(bench_cuda ${sources})
target_include_directories(bench_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(bench_cuda
  PRIVATE bench_cuda_kernels CLI11::CLI11 ${CUDNN_LIBRARY} CUDA::cusolver CUDA::cublas)
# These files only describe work for the device.
target_compile_options(bench_cuda PRIVATE -Og)
add_dependencies(benchmarks bench_cuda)
