gradkern_require(Catch2)
gradkern_require(nlohmann_json)

add_library(test_support STATIC support/main.cpp support/cases.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC GRADKERN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support
  PUBLIC gradkern gradkern_warnings Catch2::Catch2 nlohmann_json::nlohmann_json)
# Catch2's own runner gains nothing from the optimiser, which would triple its compile time.
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Nor do the tests themselves. The files that compile kernels keep the build's own level.
function(gradkern_compile_quickly)
  set(kernel_sources "conv/methods_cpu|spd/operations|pool/|softmax/|core/simd")
  list(FILTER ARGN EXCLUDE REGEX "/tests/(${kernel_sources})[^/]*$")
  set_property(SOURCE ${ARGN} PROPERTY COMPILE_OPTIONS -Og)
endfunction()

# One program for each folder.
set(folders spd conv pool softmax core)
if(GRADKERN_BUILD_EXAMPLES)
  list(APPEND folders examples)
endif()
foreach(folder IN LISTS folders)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(sources)
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE test_support)
    gradkern_compile_quickly(${sources})
    add_dependencies(tests test_${folder})
    add_test(NAME ${folder} COMMAND test_${folder})
  endif()
endforeach()
if(GRADKERN_BUILD_EXAMPLES)
  target_link_libraries(test_examples PRIVATE example_support)
endif()

# These folders have rules of their own.
foreach(folder interop package docs fuzz)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(TARGET gradkern::cuda)
  add_custom_target(cuda_tests)
  add_dependencies(tests cuda_tests)
  add_subdirectory(cuda)
endif()

add_test(NAME layering COMMAND ${CMAKE_COMMAND} -D ROOT=${PROJECT_SOURCE_DIR}/include/gradkern
                               -P ${CMAKE_CURRENT_SOURCE_DIR}/layering.cmake)

# Tests run side by side on few cores, where threads that spin while they wait starve the others.
get_directory_property(names TESTS)
set_tests_properties(${names} PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
