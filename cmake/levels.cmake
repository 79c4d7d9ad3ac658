# Settles GRADKERN_LEVELS. Sets `gradkern_levels` to the instruction sets that the compiled library
# holds, best first, and `gradkern_flags_LEVEL` to the flags of each.
#
# To add an instruction set:
# 1. Name it in cpu/isa.hpp, by the compiler's macros. In build_info.hpp, add that name at the end
#    of `isa` and of its `to_string`, and detect it in `best_isa`. Give it its flags below.
# 2. Give it a table in cpu/tuning/, with its registers, tiles and caches, and select that table in
#    `tuning_for`, in cpu/arch.hpp.
# 3. Run the tests. Everything in cpu/intrinsics.hpp has a portable form.
# 4. Add fast paths to that file where the portable ones are slow: partial loads and stores, and
#    16-bit conversions.
# 5. Check in the assembly of cpu/ukernels/gemm.hpp that a tile does not spill, and run the tuner
#    and the benchmarks.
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

# Compiles this folder for the baseline, whatever instruction set its flags or a parent's name.
macro(gradkern_compile_for_baseline)
  set(gradkern_isa_flag "(^|[ ;:])-m(arch|cpu|s+e|avx|fma|f16c|bmi|lzcnt|popcnt|movbe)[^ ;>]*")
  foreach(config "" ${CMAKE_BUILD_TYPE} ${CMAKE_CONFIGURATION_TYPES})
    string(TOUPPER "CMAKE_CXX_FLAGS_${config}" variable)
    string(REGEX REPLACE "_$" "" variable ${variable})
    string(REGEX REPLACE "${gradkern_isa_flag}" "\\1" ${variable} "${${variable}}")
  endforeach()
  get_directory_property(options COMPILE_OPTIONS)
  string(REGEX REPLACE "${gradkern_isa_flag}" "\\1" options "${options}")
  set_directory_properties(PROPERTIES COMPILE_OPTIONS "${options}")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${gradkern_flags_${gradkern_baseline}}>)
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
