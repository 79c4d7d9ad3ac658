gradkern_require(CLI11)

add_executable(nnunet cpu.cpp main.cpp segment.cpp weights.cpp windows.cpp)
target_link_libraries(nnunet PRIVATE example_support CLI11::CLI11)
# As one unit, the files share their headers. CLI11 gains nothing from the optimiser.
set_target_properties(nnunet PROPERTIES UNITY_BUILD ON)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

if(TARGET gradkern::cuda)
  # It has no kernel of its own, so it needs nvcc only where gradkern's are not compiled yet.
  if(NOT GRADKERN_COMPILED)
    set_source_files_properties(gpu.cpp PROPERTIES LANGUAGE CUDA SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
  gradkern_add_kernels(nnunet gpu.cpp)
else()
  target_sources(nnunet PRIVATE no_gpu.cpp)
endif()

# Its test needs PyTorch, so it is among the Python package's: python/tests/test_nnunet.py.
if(GRADKERN_BUILD_TESTS)
  add_dependencies(tests nnunet)
endif()
