# A module exports its entry points and nothing else, so no call of one level can be bound to the
# code of another. Run as: cmake -D SETTINGS=... -D FOLDER=... -P exports.cmake
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/../package/support.cmake)

file(GLOB modules ${FOLDER}/gradkern-${version}/*.so)
set(output "${modules}")
expect("\\.so.*\\.so")
foreach(module IN LISTS modules)
  run(${nm} --dynamic --demangle --defined-only ${module})
  expect("^[0-9a-f]+ T gradkern_kernels ([0-9a-f]+ T gradkern_probe )?$")
endforeach()
