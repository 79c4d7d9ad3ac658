# Settles GRADKERN_CUDA=AUTO: on where a recent nvcc works, and for the cards of this machine.
include(CheckLanguage)
set(GRADKERN_CUDA OFF)

if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  find_program(gradkern_nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(gradkern_nvcc)
    set(ENV{CUDACXX} ${gradkern_nvcc})
  endif()
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No working nvcc was found, so gradkern is built for the CPU alone")
  return()
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE banner)
if(banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 LESS 12)
  message(WARNING "${CMAKE_CUDA_COMPILER} is older than 12, so gradkern is built for the CPU alone")
  return()
endif()
set(GRADKERN_CUDA ON)

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE cards ERROR_QUIET)
  string(REPLACE "\n" ";" cards "${cards}")
  list(FILTER cards INCLUDE REGEX "^([89]|[1-9][0-9])\\.[0-9]$")
  list(TRANSFORM cards REPLACE "\\." "")

  # A card that nvcc does not know gets the newest architecture below it, whose PTX the driver
  # compiles at the first call.
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-arch OUTPUT_VARIABLE known ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+" known "${known}")
  set(architectures "")
  foreach(card IN LISTS cards)
    set(best 80)
    foreach(architecture IN LISTS known)
      if(architecture GREATER best AND architecture LESS_EQUAL card)
        set(best ${architecture})
      endif()
    endforeach()
    list(APPEND architectures ${best})
  endforeach()
  list(REMOVE_DUPLICATES architectures)
  if(architectures)
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING
        "The GPUs to compile for: 80 or newer")
  endif()
endif()
