# Lets a folder of tests run CMake scripts, which read this build's settings through support.cmake.
get_target_property(xsimd_include xsimd INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(eigen_include Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set(openmp OFF)
if(GRADKERN_OPENMP AND OpenMP_CXX_FOUND)
  set(openmp ON)
endif()
configure_file(package/settings.cmake.in settings.cmake @ONLY)

# Adds a test that runs a script, or that reports a skip while `obstacle` gives a reason.
function(gradkern_add_script name script)
  set(command -D SETTINGS=${PROJECT_BINARY_DIR}/tests/settings.cmake ${ARGN}
              -P ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  if(obstacle)
    set(command -E echo "Skipped: ${obstacle}")
  endif()
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} ${command})
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()
