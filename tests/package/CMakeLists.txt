# Every way of taking gradkern into a project. All are labelled `package`.
if(NOT GRADKERN_PACKAGE_TESTS)
  return()
endif()

if(GRADKERN_EMULATOR)  # for clang-tidy to read
  add_library(consumer OBJECT EXCLUDE_FROM_ALL
    consumer/first_unit.cpp consumer/main.cpp consumer/second_unit.cpp mixed_levels.cpp)
  gradkern_add_kernels(consumer consumer/gpu.cu)
  target_link_libraries(consumer PRIVATE gradkern)
  set_target_properties(consumer PROPERTIES UNITY_BUILD OFF)
endif()

set(obstacle "")
if(CMAKE_CROSSCOMPILING)
  set(obstacle "this build is for another machine")
elseif(NOT xsimd_DIR OR NOT Eigen3_DIR)
  set(obstacle "xsimd and Eigen must be installed packages")
endif()
set(after_install find_package_two_units missing_dependencies cpack_native pkg_config cuda)
foreach(route install ${after_install} fetch_content add_subdirectory_without_eigen include_path
              downloaded_dependencies compiled_in_a_parent)
  gradkern_add_script(package_${route} routes.cmake -D ROUTE=${route})
endforeach()
list(TRANSFORM after_install PREPEND package_)
set_tests_properties(package_install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(${after_install} PROPERTIES FIXTURES_REQUIRED installed)

set(obstacle "")
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(obstacle "it is for x86-64 Linux")
endif()
gradkern_add_script(package_mixed_levels mixed_levels.cmake)

get_directory_property(names TESTS)
set_property(TEST ${names} PROPERTY LABELS package)
