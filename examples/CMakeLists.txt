find_package(Threads REQUIRED)

add_library(example_support STATIC support/npy.cpp support/npy_header.cpp support/npy_writer.cpp)
target_include_directories(example_support PUBLIC .)
target_compile_definitions(example_support
  PUBLIC GRADKERN_DATA_DIR="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(example_support PUBLIC gradkern_kernels gradkern_warnings Threads::Threads)

# Each file here is a whole program, and a test when run without arguments. Status 77 is a skip.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE example_support)
  if(GRADKERN_BUILD_TESTS)
    add_dependencies(tests example_${name})
    add_test(NAME example_${name} COMMAND example_${name})
    set_tests_properties(example_${name} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endforeach()

add_subdirectory(unet)
add_subdirectory(nnunet)
add_subdirectory(riemann)
