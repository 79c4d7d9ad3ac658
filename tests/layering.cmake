# Enforces which headers may include and name what. Run as: cmake -D ROOT=include/gradkern -P ...
#
# The rules' reasons:
# - core and ops include no kernel or library, so a new back end can reuse every check without
#   taking on xsimd or Eigen.
# - The back ends never include each other, so the CPU cannot fall back on the loops that it is
#   tested against.
# - One file names OpenMP, so an executor replaces it in one place.
# - One file has intrinsics, so each kernel is written once, on xsimd.
# - Only the PTX headers have PTX, so the emulator need replace no others.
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

# Of the headers that match `family`, one that matches `places` may include only those in `allowed`.
function(includes_only places family allowed)
  if(NOT header MATCHES "${places}")
    return()
  endif()
  foreach(included IN LISTS includes)
    if(included MATCHES "^gradkern/(${family})" AND NOT included MATCHES "^gradkern/(${allowed})")
      message(SEND_ERROR "${header} includes ${included}, but of its kind may include only ${allowed}")
    endif()
  endforeach()
endfunction()

# The SPD folders, each with those that it builds on. No two include each other.
function(check_spd_folders)
  set(any "spd/|ops/spd/")
  set(names "ops/spd/(argument|formulas|metrics)\\.")
  set(problems "ops/spd/[a-z_]+\\.")
  includes_only("^spd/linalg/" "${any}" "spd/linalg/|ops/spd/status\\.")
  includes_only("^spd/arguments/" "${any}" "spd/(linalg|arguments)/|ops/spd/(argument|metrics)\\.")
  includes_only("^spd/formulas/" "${any}" "spd/(linalg|arguments|formulas)/|${names}")
  includes_only("^spd/metrics/" "${any}" "spd/(linalg|arguments|formulas|metrics)/|${names}")
  includes_only("^spd/batching/" "${any}" "spd/(linalg|arguments|metrics|batching)/|${problems}")
  includes_only("^spd/means/" "${any}" "spd/(linalg|arguments|metrics|batching|means)/|${problems}")
  includes_only("^spd/covariance/" "${any}" "spd/(linalg|batching|covariance)/|${problems}")
  includes_only("^cuda/spd/linalg/" "${any}|cuda/spd/" "(cuda/)?spd/linalg/")
  foreach(folder batching means covariance)
    includes_only("^cuda/spd/${folder}/" "cuda/spd/" "cuda/spd/(linalg|batching|${folder})/")
  endforeach()
  # Every kernel of the compiled library parses the list, so it takes problems and no calls.
  includes_only("^ops/list\\.hpp$" "${any}" "ops/spd/([a-z]+_problem|formulas|metrics)\\.")
  only_in("^(spd|reference|cpu|cuda)/" "gradkern/spd/"
          "only back ends include the SPD mathematics: calls know formulas by name")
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
  only_in("^cuda/(hopper_)?ptx\\.cuh$|^cpu/intrinsics\\.hpp$" "[^a-z_]asm[ (]"
          "only the PTX headers and cpu/intrinsics.hpp have assembly")
  only_in("^cpu/" "[^ ] =[ \n]+{\\.[a-z_]+"
          "nvcc 13 drops the designators of such an assignment in a template: name the type")
  only_in("${spd}|^interop/eigen\\.hpp$" "Eigen(::|/)"
          "only SPD code and interop/eigen.hpp name Eigen")
  only_in("^interop/dlpack\\.hpp$" "dlpack/" "only interop/dlpack.hpp needs DLPack")
  only_in("^$" "gradkern/interop/" "only its users pay for an interop header")
  only_in("${spd}|^gradkern\\.hpp$|^cuda\\.cuh$|^ops/list\\.hpp$" "gradkern/([a-z]+/)?spd[/.]"
          "only SPD code includes SPD code, so that nothing else pays for Eigen")
  check_spd_folders()
endforeach()

list(LENGTH headers count)
message(STATUS "Read ${count} headers")
