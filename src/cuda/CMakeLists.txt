# nvcc compiles the same sources. A source's language holds for a folder, hence this one.
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CUDA)
gradkern_add_module(cuda cuda)
gradkern_add_kernels(gradkern_module_cuda ${kernel_sources} probe.cu)
target_compile_definitions(gradkern_module_cuda PRIVATE GRADKERN_LIBRARY_HAS_CUDA)

target_compile_definitions(gradkern_compiled
  PUBLIC GRADKERN_COMPILED_CUDA PRIVATE GRADKERN_LIBRARY_HAS_CUDA)
# A caller allocates on the device itself. The installed package finds the runtime anew.
target_link_libraries(gradkern_compiled PUBLIC $<BUILD_INTERFACE:gradkern_cuda>)

if(GRADKERN_EMULATOR)
  # Its time goes to switching threads, which the optimiser cannot shorten. g++ cannot see that the
  # registers of a step that does not run are never read.
  target_compile_options(gradkern_module_cuda
    PRIVATE -O1 $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
