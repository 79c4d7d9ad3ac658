# The Python package's extensions: one of kernels for each instruction set, one for the GPU, and
# _host, which says which of them this processor can run.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(levels sse avx2 avx512)
  set(flag_sse -march=x86-64)
  set(flag_avx2 -march=x86-64-v3)
  set(flag_avx512 -march=x86-64-v4)
  # Each extension names its own level, which the flags of the environment must not raise.
  string(REGEX REPLACE "(^| )-m(arch|s+e|avx|fma|f16c|bmi|lzcnt|popcnt|movbe)[^ ]*" ""
         CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
else()
  set(levels neon)
endif()
list(GET levels 0 baseline)

set(GRADKERN_PYTHON_LEVELS all CACHE STRING "all, native, or a list of some of: ${levels}")
string(REPLACE "," ";" wanted "${GRADKERN_PYTHON_LEVELS}")
if(wanted STREQUAL "all" OR wanted STREQUAL "")
  set(wanted ${levels})
elseif(wanted STREQUAL "native")
  try_run(ran compiled ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/src/best_level.cpp
          CXX_STANDARD 20 CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${PROJECT_SOURCE_DIR}/include
          RUN_OUTPUT_VARIABLE wanted)
  if(NOT ran EQUAL 0)
    message(FATAL_ERROR "This processor's level is unknown. Name it in GRADKERN_PYTHON_LEVELS.")
  endif()
  string(REGEX REPLACE "^avx$" sse wanted ${wanted})
endif()

set(source ${CMAKE_CURRENT_SOURCE_DIR}/src)
set(operations conv.cpp geometry.cpp pool.cpp softmax.cpp spectral.cpp statistics.cpp)
list(TRANSFORM operations PREPEND ${source}/)

# Only the entry point is exported, or the loader could bind one level's calls to another's copies
# of the standard library's templates.
function(add_extension name)
  nanobind_add_module(${name} NOMINSIZE NB_STATIC NB_SUPPRESS_WARNINGS ${ARGN})
  target_compile_definitions(${name} PRIVATE GRADKERN_PYTHON_MODULE=${name})
  target_link_libraries(${name} PRIVATE gradkern_warnings)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${name} PRIVATE LINKER:--version-script=${source}/exports.map)
  endif()
  install(TARGETS ${name} LIBRARY DESTINATION gradkern COMPONENT python)
endfunction()

add_extension(_host src/host.cpp)
target_compile_options(_host PRIVATE ${flag_${baseline}})
target_link_libraries(_host PRIVATE gradkern::gradkern)

foreach(level IN LISTS wanted)
  if(NOT level IN_LIST levels)
    message(FATAL_ERROR "GRADKERN_PYTHON_LEVELS has ${level}, but must be all, native, or "
                        "some of: ${levels}")
  endif()
  add_extension(_${level} ${operations} src/cpu.cpp src/module.cpp src/python_call.cpp)
  target_compile_options(_${level} PRIVATE ${flag_${level}})
  target_link_libraries(_${level} PRIVATE gradkern::gradkern)
endforeach()

if(GRADKERN_CUDA)
  add_subdirectory(cuda)
endif()
