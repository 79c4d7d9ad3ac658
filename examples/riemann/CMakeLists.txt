gradkern_require(CLI11)
gradkern_require(stb)

add_executable(riemann main.cpp mdm.cpp picture.cpp smooth.cpp spdnet.cpp trials.cpp)
target_link_libraries(riemann PRIVATE example_support CLI11::CLI11 stb::stb)
# As one unit, the files share their headers. CLI11 gains nothing from the optimiser.
set_target_properties(riemann PROPERTIES UNITY_BUILD ON)
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

if(NOT GRADKERN_BUILD_TESTS)
  return()
endif()
add_dependencies(tests riemann)
add_test(NAME riemann_smooth COMMAND riemann smooth --rounds 1)

set(GRADKERN_EEG_DIR ${PROJECT_SOURCE_DIR}/../shared/data CACHE PATH
    "The folder of ssvep_covs.npy and its companions. Without them, their tests are skipped")
foreach(classifier mdm spdnet)
  add_test(NAME riemann_${classifier}
           COMMAND ${CMAKE_COMMAND} -D PROGRAM=$<TARGET_FILE:riemann> -D CLASSIFIER=${classifier}
                   -D FOLDER=${GRADKERN_EEG_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_eeg.cmake)
endforeach()
set_tests_properties(riemann_smooth riemann_mdm riemann_spdnet PROPERTIES
                     ENVIRONMENT OMP_WAIT_POLICY=passive SKIP_REGULAR_EXPRESSION "Skipped: ")
