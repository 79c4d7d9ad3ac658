# Every way of taking gradkern into a project, and the dispatch example. All are labelled `package`.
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

get_target_property(xsimd_include xsimd INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(eigen_include Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set(openmp OFF)
if(GRADKERN_OPENMP AND OpenMP_CXX_FOUND)
  set(openmp ON)
endif()
configure_file(settings.cmake.in settings.cmake @ONLY)

# Adds a test that runs a script, or that reports a skip while `obstacle` gives a reason.
function(add_script name script)
  set(command -D SETTINGS=${CMAKE_CURRENT_BINARY_DIR}/settings.cmake ${ARGN}
              -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  if(obstacle)
    set(command -E echo "Skipped: ${obstacle}")
  endif()
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${command})
  set_tests_properties(${name} PROPERTIES LABELS package SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()

set(obstacle "")
if(CMAKE_CROSSCOMPILING)
  set(obstacle "this build is for another machine")
elseif(NOT xsimd_DIR OR NOT Eigen3_DIR)
  set(obstacle "xsimd and Eigen must be installed packages")
endif()
set(after_install find_package_two_units missing_dependencies cpack_native pkg_config cuda)
foreach(route install ${after_install} fetch_content add_subdirectory_without_eigen include_path
              downloaded_dependencies)
  add_script(package_${route} routes.cmake -D ROUTE=${route})
endforeach()
list(TRANSFORM after_install PREPEND package_)
set_tests_properties(package_install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(${after_install} PROPERTIES FIXTURES_REQUIRED installed)
