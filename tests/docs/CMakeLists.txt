# These tests run the compiler themselves, so they add nothing to the build. `ctest -LE docs` leaves
# them out.

# Runs SCRIPT.py with the other arguments, or reports a skip for want of one of `packages`.
function(gradkern_add_docs_test name packages script)
  set(command Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/${script}.py ${ARGN})
  foreach(package IN LISTS packages)
    if(NOT ${package}_FOUND)
      set(command ${CMAKE_COMMAND} -E echo "Skipped: ${package} was not found")
    endif()
  endforeach()
  add_test(NAME docs_${name} COMMAND ${command} COMMAND_EXPAND_LISTS)
  set_tests_properties(docs_${name} PROPERTIES LABELS docs SKIP_REGULAR_EXPRESSION "^Skipped: ")
endfunction()

# This target only gathers the include paths of all that the snippets use.
add_library(docs_consumer INTERFACE)
target_link_libraries(docs_consumer INTERFACE gradkern $<TARGET_NAME_IF_EXISTS:dlpack::dlpack>)

separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
if(GRADKERN_OPENMP)
  find_package(OpenMP QUIET COMPONENTS CXX)
  separate_arguments(openmp NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")
endif()
list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " runner)
set(toolchain "--runner=${runner}" -- ${CMAKE_CXX_COMPILER} ${flags} ${openmp}
  "-I$<JOIN:$<TARGET_PROPERTY:docs_consumer,INTERFACE_INCLUDE_DIRECTORIES>,$<SEMICOLON>-I>")

gradkern_add_docs_test(pages Python3 pages)
gradkern_add_docs_test(reference Python3 reference)
gradkern_add_docs_test(snippets Python3 snippets ${toolchain})
gradkern_add_docs_test(snippets_dlpack "Python3;dlpack" snippets --dlpack ${toolchain})
