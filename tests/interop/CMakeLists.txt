# The library needs neither DLPack nor an mdspan. So their tests run on what is installed, and are
# reported as skipped where nothing is.
find_package(mdspan CONFIG QUIET)

gradkern_add_test_program(test_interop span_test.cpp eigen_test.cpp)
# Once it optimises Eigen, g++ 12 warns of its own AVX-512 header.
target_compile_options(test_interop PRIVATE -O0)
target_link_libraries(test_interop PRIVATE gradkern)  # for Eigen
add_dependencies(tests test_interop)

# Runs the cases with this tag. Catch2 finds none where the library is absent or too old.
function(gradkern_test_interop tag)
  add_test(NAME interop_${tag} COMMAND test_interop "[${tag}]")
  set_tests_properties(interop_${tag} PROPERTIES SKIP_REGULAR_EXPRESSION "No test cases matched")
endfunction()

add_test(NAME interop COMMAND test_interop "~[mdspan]~[dlpack]~[dlpack_versioned]")
gradkern_test_interop(mdspan)
gradkern_test_interop(dlpack)
gradkern_test_interop(dlpack_versioned)

if(dlpack_FOUND)
  target_sources(test_interop PRIVATE dlpack_test.cpp)
  target_link_libraries(test_interop PRIVATE dlpack::dlpack)
endif()
if(mdspan_FOUND)
  target_sources(test_interop PRIVATE mdspan_test.cpp)
  target_link_libraries(test_interop PRIVATE std::mdspan)
endif()
