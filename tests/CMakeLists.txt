# Each folder that mirrors the library is a Catch2 program. Files with `_cpu` in their name are for
# the CPU alone, and a family's others also make its GPU program.
#
#   [threads]  calls from or on many threads
#   [heap]     failed allocations; like guarded scratch, they need glibc and no sanitizer
#   [heavy]    left out under qemu, where they take minutes
#   [card]     left out on the GPU's emulator, likewise
#   [long]     great sizes on the CPU, which do not run by default
#   [huge]     great sizes on a GPU that has the memory, but not under compute-sanitizer
#
# In support/, `placed` makes a guarded tensor in any layout, and `check_refused` checks that a
# refusal names its cause and writes nothing. survival.hpp tests failed allocations and threads, and
# scale.hpp great sizes. A seeded coin picks a tensor's guarded end. GRADKERN_TEST_EDGE=start or end
# fixes it, so that a fault seen in a whole run repeats in one test.

gradkern_require(Catch2)
gradkern_require(nlohmann_json)
find_package(Threads REQUIRED)
find_package(Python3 3.10 COMPONENTS Interpreter)
find_package(dlpack CONFIG QUIET)

add_library(test_support STATIC support/main.cpp support/cases.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC GRADKERN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_support PRIVATE -O0)
target_link_libraries(test_support
  PUBLIC gradkern_kernels gradkern_warnings Catch2::Catch2 nlohmann_json::nlohmann_json Threads::Threads)

# Tests gain little from the optimiser, and most of their cost is in the headers that they share.
# So a program's are one unit, in which each name must be unique.
function(gradkern_add_test_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name} PRIVATE -Og)
  target_link_libraries(${name} PRIVATE test_support)
endfunction()

# A program for a folder.
function(gradkern_test_folder folder)
  file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${folder}/*.cpp)
  gradkern_add_test_program(test_${folder} ${sources})
  add_dependencies(tests test_${folder})
  add_test(NAME ${folder} COMMAND test_${folder} ${GRADKERN_TEST_FILTER}~[long]~[heap])
endfunction()

set(GRADKERN_TEST_FILTER "" CACHE STRING "Catch2 tags to run, or with ~ to leave out")
set(families conv fused norm pool resample softmax spd)
foreach(folder IN LISTS families ITEMS core)
  gradkern_test_folder(${folder})
endforeach()
target_link_libraries(test_core PRIVATE gradkern)  # it tests the CPU's own building blocks

# Those run on the compiled library's best level. Its others each get a turn too.
set(other_levels ${gradkern_levels})
list(POP_FRONT other_levels)
foreach(level IN LISTS other_levels)
  foreach(family IN LISTS families)
    add_test(NAME ${family}_${level} COMMAND ${CMAKE_COMMAND} -E env GRADKERN_ISA=${level}
             $<TARGET_FILE:test_${family}> ${GRADKERN_TEST_FILTER}~[long]~[heap])
  endforeach()
endforeach()
if(GRADKERN_BUILD_EXAMPLES)
  gradkern_test_folder(examples)
  target_sources(test_examples PRIVATE ${PROJECT_SOURCE_DIR}/examples/unet/scan.cpp)
  target_link_libraries(test_examples PRIVATE example_support)
endif()

# Cases that a build or a machine may be unable to run. Catch2 2 has no skips, so they warn.
function(gradkern_test_tag folder tag)
  add_test(NAME ${tag}_${folder} COMMAND test_${folder} [${tag}] ${ARGN})
  set_tests_properties(${tag}_${folder} PROPERTIES
                       SKIP_REGULAR_EXPRESSION "Skipped: .*(All tests passed|assertions: - none -)")
endfunction()

gradkern_test_tag(core memory_cap)
foreach(family IN LISTS families)
  gradkern_test_tag(${family} heap)
  gradkern_test_tag(${family} long CONFIGURATIONS long)
  set_tests_properties(long_${family} PROPERTIES RUN_SERIAL ON)
endforeach()

add_test(NAME layering COMMAND ${CMAKE_COMMAND} -D ROOT=${PROJECT_SOURCE_DIR}/include/gradkern
                               -P ${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake)
add_test(NAME strict_math
         COMMAND ${CMAKE_COMMAND} -D CXX=${CMAKE_CXX_COMPILER} -D ROOT=${PROJECT_SOURCE_DIR}/include
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/strict_math.cmake)

# Tests run side by side on few cores, where threads that spin while they wait starve the others.
get_directory_property(names TESTS)
set_tests_properties(${names} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

include(package/scripts.cmake)
foreach(folder compiled docs fuzz headers interop neon package)
  add_subdirectory(${folder})
endforeach()

if(TARGET gradkern::cuda)
  add_custom_target(cuda_tests)
  add_dependencies(tests cuda_tests)
  add_subdirectory(cuda)
endif()
