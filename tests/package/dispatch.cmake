# Runs the dispatch example, and checks which library it chose.
# Run as: cmake -D SETTINGS=... -D PROGRAM=... [-D CPU=... -D BEST=... -D LEVEL=...] -P ...
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/support.cmake)

if(CPU)
  need(qemu qemu-x86_64)
  run(${qemu} -cpu ${CPU} ${PROGRAM})
else()
  # The kernel's list of features is a witness that shares no code with gk::build_info.
  file(STRINGS /proc/cpuinfo features REGEX "^flags" LIMIT_COUNT 1)
  set(BEST "[a-z0-9]+")
  if(features MATCHES " avx512vl ")
    set(LEVEL avx512)
  elseif(features MATCHES " avx2 ")
    set(LEVEL avx2)
  else()
    set(LEVEL sse)
  endif()
  run(${PROGRAM})
endif()
expect("program: [^:]*compiled for sse, best here ${BEST},")
expect("kernels: [^:]*compiled for ${LEVEL},.* softmax is right")
