# What the source tree and the installed package both do in a project that uses them.

set(gradkern_oldest_xsimd 8.1)
set(gradkern_oldest_Eigen3 3.4)

function(gradkern_add_headers target folder)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${folder})
endfunction()

# Looks for an installed package, unless its target exists. Sets `gradkern_too_old` to the complaint
# about one that is too old, and otherwise clears it.
#
# The version is compared here and not by find_package, because these packages refuse a request
# for an older major version: xsimd 14 does not answer to 8.1.
function(gradkern_find_package name target oldest)
  # The complaint is kept for later calls, which may find a target that is too old.
  if(NOT TARGET ${target})
    set_property(GLOBAL PROPERTY gradkern_too_old_${name} "")
    find_package(${name} CONFIG QUIET)
    if(${name}_FOUND AND ${name}_VERSION VERSION_LESS oldest)
      set_property(GLOBAL PROPERTY gradkern_too_old_${name}
        "gradkern needs ${name} ${oldest} or newer, but ${${name}_DIR} has ${${name}_VERSION}.")
    elseif(${name}_FOUND AND NOT gradkern_FIND_QUIETLY)
      message(STATUS "Found ${name} ${${name}_VERSION}")
    endif()
  endif()
  get_property(complaint GLOBAL PROPERTY gradkern_too_old_${name})
  set(gradkern_too_old "${complaint}" PARENT_SCOPE)
  # Debian 12's xsimd package links to xtl without finding it. We use nothing of xtl.
  if(name STREQUAL "xsimd" AND TARGET xsimd AND NOT TARGET xtl)
    get_target_property(links xsimd INTERFACE_LINK_LIBRARIES)
    if(links STREQUAL "xtl")
      set_target_properties(xsimd PROPERTIES INTERFACE_LINK_LIBRARIES "")
    endif()
  endif()
endfunction()

# CMake before 3.25.2 does not know that nvcc has C++20. The cache tells the parent project too.
function(gradkern_allow_cuda_20)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12
     AND NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20 CACHE INTERNAL "")
  endif()
endfunction()
