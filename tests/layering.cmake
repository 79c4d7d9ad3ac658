# Enforces which headers may include and name what. Run as: cmake -D ROOT=include/gradkern -P ...
cmake_minimum_required(VERSION 3.21)

get_filename_component(ROOT ${ROOT} ABSOLUTE)
file(GLOB_RECURSE headers RELATIVE ${ROOT} ${ROOT}/*)
if(NOT headers)
  message(FATAL_ERROR "${ROOT} holds no headers")
endif()

# Sets `code` to a header's text without its comments, and `includes` to what it includes.
function(read_header header)
  file(READ ${ROOT}/${header} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(REGEX MATCHALL "#[ \t]*include[ \t]*[<\"][^>\"]+" found "${text}")
  list(TRANSFORM found REPLACE "^[^<\"]*[<\"]" "")
  set(code "${text}" PARENT_SCOPE)
  set(includes ${found} PARENT_SCOPE)
endfunction()

function(only_in places pattern rule)
  if(NOT header MATCHES "${places}" AND code MATCHES "${pattern}")
    message(SEND_ERROR "${header} has ${CMAKE_MATCH_0}, but ${rule}")
  endif()
endfunction()

set(standard "^[a-z_]+$")
set(spd "(^|/)spd[/.]")

foreach(header IN LISTS headers)
  read_header(${header})

  if(header MATCHES "^(core|ops|spd|reference|cpu|cuda|compiled|interop)/")
    set(layer ${CMAKE_MATCH_1})
    set(allowed "${standard}|^gradkern/(core|${layer})/")
    if(NOT layer STREQUAL "core")
      string(APPEND allowed "|^gradkern/(ops|spd)/")
    endif()
    if(layer STREQUAL "compiled")
      string(APPEND allowed "|^gradkern/[a-z]+/backend\\.")
    elseif(layer STREQUAL "reference")
      string(APPEND allowed "|^Eigen/")
    elseif(layer STREQUAL "cpu")
      string(APPEND allowed "|^Eigen/|^xsimd/|^omp\\.h$|^sys/mman\\.h$")
    elseif(header MATCHES "^cuda/[a-z]+\\.cuh$" AND code MATCHES "GRADKERN_COMPILED_CUDA\n")
      string(APPEND allowed "|^gradkern/compiled/")  # a family's public header
    elseif(layer STREQUAL "cuda")
      string(APPEND allowed "|^cu[a-z_]*[/.]")
    elseif(layer STREQUAL "interop")
      string(APPEND allowed "|^Eigen/Core$|^dlpack/")
    endif()
    foreach(included IN LISTS includes)
      if(NOT included MATCHES "${allowed}" OR included MATCHES "\\.\\.")
        message(SEND_ERROR "${header} includes ${included}, which ${layer} may not")
      endif()
    endforeach()
  endif()

  only_in("^cpu/threads\\.hpp$" "pragma[ \t(\"]+omp|[^a-z_]omp[_.][a-z_]+|_OPENMP"
          "only cpu/threads.hpp names OpenMP")
  only_in("^cpu/intrinsics\\.hpp$" "_mm[0-9]*_[a-z0-9_]+|v[a-z0-9]+q_[fsu][0-9]+|__builtin_shuffle"
          "only cpu/intrinsics.hpp has intrinsics")
  only_in("^cuda/ptx\\.cuh$|^cpu/intrinsics\\.hpp$" "[^a-z_]asm[ (]"
          "only cuda/ptx.cuh and cpu/intrinsics.hpp have assembly")
  only_in("^cpu/" "[^ ] =[ \n]+{\\.[a-z_]+"
          "nvcc 13 drops the designators of such an assignment in a template: name the type")
  only_in("${spd}|^interop/eigen\\.hpp$" "Eigen(::|/)"
          "only SPD code and interop/eigen.hpp name Eigen")
  only_in("^interop/dlpack\\.hpp$" "dlpack/" "only interop/dlpack.hpp needs DLPack")
  only_in("^$" "gradkern/interop/" "only its users pay for an interop header")
  only_in("${spd}|^gradkern\\.hpp$|^cuda\\.cuh$|^ops/list\\.hpp$" "gradkern/([a-z]+/)?spd[/.]"
          "only SPD code includes SPD code, so that nothing else pays for Eigen")
endforeach()

list(LENGTH headers count)
message(STATUS "Read ${count} headers")
