# A program for each family: the tests of ../FAMILY on `test::gpu`, and this folder's FAMILY_*
# files. Files named *_cpu* are about the CPU alone. The C++ compiler builds them all, and the
# kernels are the compiled library's.
if(NOT GRADKERN_COMPILED)
  message(FATAL_ERROR "The GPU's tests need GRADKERN_COMPILED=ON.")
endif()

add_library(test_mirror OBJECT ../support/mirror.cpp)
target_link_libraries(test_mirror PUBLIC test_support)
target_compile_definitions(test_mirror PUBLIC GRADKERN_TEST_CUDA)
if(GRADKERN_EMULATOR OR CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  target_compile_definitions(test_mirror PUBLIC GRADKERN_TEST_WGMMA)
endif()

foreach(family IN LISTS families)
  file(GLOB own CONFIGURE_DEPENDS ${family}_*.cpp)
  file(GLOB shared CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${family}/*.cpp)
  list(FILTER shared EXCLUDE REGEX "_cpu(_test)?\\.cpp$")
  gradkern_add_test_program(test_cuda_${family} ${shared} ${own})
  target_link_libraries(test_cuda_${family} PRIVATE test_mirror)
  add_dependencies(cuda_tests test_cuda_${family})
  add_test(NAME cuda_${family} COMMAND test_cuda_${family} ${GRADKERN_TEST_FILTER})
  # A second run shifts the tensors off their alignment. On the emulator it also takes the least
  # card that gradkern runs on, whose shared memory is small.
  add_test(NAME cuda_${family}_shifted COMMAND test_cuda_${family} ${GRADKERN_TEST_FILTER}~[huge])
  set_tests_properties(cuda_${family}_shifted PROPERTIES
                       ENVIRONMENT "GRADKERN_TEST_SHIFTED=1;GRADKERN_EMULATE=small")
endforeach()

# Two translation units, built by the command that the docs give, with none of CMake's flags.
file(GLOB units CONFIGURE_DEPENDS link/*.cu)
if(GRADKERN_CUDA)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*)
  add_custom_command(OUTPUT two_units DEPENDS ${units} ${headers}
    COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 -arch=sm_80 -Werror=all-warnings
            -I ${PROJECT_SOURCE_DIR}/include ${units} -o two_units)
  add_custom_target(test_two_units ALL DEPENDS two_units)
else()
  add_executable(test_two_units)
  gradkern_add_kernels(test_two_units ${units})
  set_target_properties(test_two_units PROPERTIES OUTPUT_NAME two_units)
endif()
add_dependencies(cuda_tests test_two_units)
add_test(NAME cuda_two_units COMMAND ${CMAKE_CURRENT_BINARY_DIR}/two_units)

# Hopper's kernels are empty in code for any other card, so a build for another must compile them
# too. The emulator's build has the target only for clang-tidy.
add_library(test_hopper_compiles OBJECT EXCLUDE_FROM_ALL)
gradkern_add_kernels(test_hopper_compiles hopper_compiles.cu)
set_target_properties(test_hopper_compiles PROPERTIES CUDA_ARCHITECTURES 90a-real)
if(GRADKERN_CUDA AND NOT CMAKE_CUDA_ARCHITECTURES MATCHES "90a")
  add_dependencies(cuda_tests test_hopper_compiles)
endif()

get_directory_property(names TESTS)
set_property(TEST ${names} PROPERTY SKIP_RETURN_CODE 77)
