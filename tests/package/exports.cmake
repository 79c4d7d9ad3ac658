# Each library of the dispatch example exports its entry point and nothing else. So does PROBE,
# which is linked in the same way and holds the kinds of symbol that hidden visibility lets through.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/support.cmake)

run(${nm} --demangle --defined-only ${PROBE})
expect(" Eigen::")
expect(" std::vector<")
expect("__digits")

file(GLOB libraries ${FOLDER}/libkernels_*.so)
set(output "${libraries}")
expect("_avx2.so.*_avx512.so.*_sse.so")
foreach(library IN LISTS libraries PROBE)
  run(${nm} --dynamic --demangle --defined-only ${library})
  expect("^[0-9a-f]+ T get_kernels $")
endforeach()
