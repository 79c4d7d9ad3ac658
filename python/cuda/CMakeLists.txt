# nvcc compiles the same operations. A source's language holds for a folder, hence this one.
set_source_files_properties(${operations} PROPERTIES LANGUAGE CUDA)
add_extension(_cuda ${operations} ${source}/cuda.cpp ${source}/module.cpp ${source}/probe.cu
              ${source}/python_call.cpp)
target_compile_definitions(_cuda PRIVATE GRADKERN_PYTHON_CUDA)
target_link_libraries(_cuda PRIVATE gradkern::cuda)
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
