# gradkern_require(NAME) provides a dependency's target: the one that exists already, else an
# installed package's, else that of a pinned upstream release.
include_guard(GLOBAL)
include(FetchContent)

function(gradkern_declare name target oldest repository release)
  set_property(GLOBAL PROPERTY gradkern_${name} ${target} ${oldest} ${repository} ${release})
endfunction()

gradkern_declare(xsimd xsimd ${gradkern_oldest_xsimd}
                 https://github.com/xtensor-stack/xsimd.git 14.2.0)
gradkern_declare(Eigen3 Eigen3::Eigen ${gradkern_oldest_Eigen3}
                 https://gitlab.com/libeigen/eigen.git 5.0.1)
gradkern_declare(Catch2 Catch2::Catch2 2.13 https://github.com/catchorg/Catch2.git v2.13.10)
gradkern_declare(nlohmann_json nlohmann_json::nlohmann_json 3.11
                 https://github.com/nlohmann/json.git v3.11.2)
gradkern_declare(benchmark benchmark::benchmark 1.7 https://github.com/google/benchmark.git v1.7.1)
gradkern_declare(CLI11 CLI11::CLI11 2.1 https://github.com/CLIUtils/CLI11.git v2.1.2)
gradkern_declare(stb stb::stb 0 https://github.com/nothings/stb.git
                 8b5f1f37b5b75829fc72d38e7b5d4bcbf8a26d55)

function(gradkern_find_installed name target oldest)
  if(name STREQUAL "stb" AND NOT TARGET ${target})
    find_path(stb_INCLUDE_DIR stb_image_write.h PATH_SUFFIXES stb)
    if(stb_INCLUDE_DIR)
      gradkern_add_headers(${target} ${stb_INCLUDE_DIR})
    endif()
    return()
  endif()
  gradkern_find_package(${name} ${target} ${oldest})
  if(gradkern_too_old)
    message(FATAL_ERROR "${gradkern_too_old} Set ${name}_DIR to a newer one, or "
                        "CMAKE_DISABLE_FIND_PACKAGE_${name}=ON to download one.")
  endif()
endfunction()

function(gradkern_fetch name target repository release)
  message(STATUS "${name} is not installed: using ${release} from ${repository}")
  if(name STREQUAL "benchmark")
    set(BENCHMARK_ENABLE_TESTING OFF)
    set(BENCHMARK_ENABLE_INSTALL OFF)
    set(BENCHMARK_ENABLE_WERROR OFF)
    set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
    FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${release})
    FetchContent_MakeAvailable(${name})
    return()
  endif()
  # The others are headers alone. Naming a folder that is not there keeps their own builds, with
  # their tests and install rules, out of this one.
  FetchContent_Declare(${name} GIT_REPOSITORY ${repository} GIT_TAG ${release} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  string(TOLOWER ${name} lower)
  set(root ${${lower}_SOURCE_DIR})
  set_property(GLOBAL PROPERTY gradkern_fetched_${name} ${root})
  foreach(folder ${root}/single_include ${root}/include ${root})
    if(IS_DIRECTORY ${folder})
      gradkern_add_headers(${target} ${folder})
      break()
    endif()
  endforeach()
endfunction()

function(gradkern_require name)
  get_property(declared GLOBAL PROPERTY gradkern_${name})
  list(POP_FRONT declared target oldest repository release)
  gradkern_find_installed(${name} ${target} ${oldest})
  if(NOT TARGET ${target})
    gradkern_fetch(${name} ${target} ${repository} ${release})
  endif()
endfunction()
