# The tiles are fitted to what g++ -O2 makes of them.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64" OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  return()
endif()
add_library(neon_kernels OBJECT kernels.cpp)
target_compile_options(neon_kernels PRIVATE -O2)
target_link_libraries(neon_kernels PRIVATE gradkern gradkern_warnings)
add_dependencies(tests neon_kernels)
add_test(NAME neon_loops COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_loops.py
                                 ${CMAKE_OBJDUMP} $<TARGET_OBJECTS:neon_kernels>)
