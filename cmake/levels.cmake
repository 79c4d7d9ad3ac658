# Settles GRADKERN_LEVELS. Sets `gradkern_levels` to the instruction sets that the compiled library
# holds, best first, and `gradkern_flags_LEVEL` to the flags of each.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(gradkern_known_levels avx512 avx2 sse)
  set(gradkern_flags_sse -march=x86-64)
  set(gradkern_flags_avx2 -march=x86-64-v3)
  set(gradkern_flags_avx512 -march=x86-64-v4)
else()
  set(gradkern_known_levels neon)
  set(gradkern_flags_neon -march=armv8-a)
endif()
list(GET gradkern_known_levels -1 gradkern_baseline)

# Takes any instruction set out of this folder's CMAKE_CXX_FLAGS, and names the baseline instead.
macro(gradkern_compile_for_baseline)
  string(REGEX REPLACE "(^| )-m(arch|cpu|s+e|avx|fma|f16c|bmi|lzcnt|popcnt|movbe)[^ ]*" ""
         CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")
  string(PREPEND CMAKE_CXX_FLAGS "${gradkern_flags_${gradkern_baseline}} ")
endmacro()

function(gradkern_settle_levels)
  string(REPLACE "," ";" wanted "${GRADKERN_LEVELS}")
  if(wanted STREQUAL "all" OR wanted STREQUAL "")
    set(wanted ${gradkern_known_levels})
  elseif(wanted STREQUAL "native" AND gradkern_baseline STREQUAL "neon")
    set(wanted neon)
  elseif(wanted STREQUAL "native")
    try_run(ran compiled ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/src/best_level.cpp
            CXX_STANDARD 20 CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${PROJECT_SOURCE_DIR}/include
            RUN_OUTPUT_VARIABLE wanted)
    if(NOT ran EQUAL 0)
      message(FATAL_ERROR "This processor's level is unknown. Name it in GRADKERN_LEVELS.")
    endif()
    string(REGEX REPLACE "^avx$" sse wanted ${wanted})
  endif()

  set(levels "")
  foreach(level IN LISTS gradkern_known_levels)
    if(level IN_LIST wanted)
      list(APPEND levels ${level})
      list(REMOVE_ITEM wanted ${level})
    endif()
  endforeach()
  if(wanted)
    message(FATAL_ERROR "GRADKERN_LEVELS, or pip's GRADKERN_PYTHON_LEVELS, has ${wanted}, but "
                        "must be all, native, or some of: ${gradkern_known_levels}")
  endif()
  set(gradkern_levels ${levels} PARENT_SCOPE)
endfunction()

gradkern_settle_levels()
