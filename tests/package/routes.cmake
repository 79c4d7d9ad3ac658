# Each function named route_* takes gradkern into the project in consumer/ as a user would.
# Run as: cmake -D SETTINGS=... -D ROUTE=... -P routes.cmake
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/support.cmake)

set(consumer ${CMAKE_CURRENT_LIST_DIR}/consumer)
set(work ${scratch}/${ROUTE})
set(prefix "${scratch}/install/moved prefix")  # route_install's, for the others
file(REMOVE_RECURSE ${work})
file(MAKE_DIRECTORY ${work})

# So that every flag seen comes from gradkern, and git works on the repository that it is given.
foreach(name CXXFLAGS LDFLAGS CMAKE_BUILD_TYPE DESTDIR GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE)
  unset(ENV{${name}})
endforeach()
set(ENV{CMAKE_GENERATOR} ${generator})
set(ENV{CXX} ${compiler})
set(ENV{OMP_NUM_THREADS} 3)

set(configure ${CMAKE_COMMAND} --no-warn-unused-cli -D GRADKERN_OPENMP=${openmp}
              -D xsimd_DIR=${xsimd_package} -D Eigen3_DIR=${eigen_package})
set(configure_consumer ${configure} -S ${consumer} -B ${work}/consumer
                       -D CMAKE_EXPORT_COMPILE_COMMANDS=ON)
set(no_xsimd -D CMAKE_DISABLE_FIND_PACKAGE_xsimd=ON)
set(no_eigen -D CMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON)

function(install_gradkern destination)
  run(${configure} -S ${source} -B ${work}/gradkern -D FETCHCONTENT_FULLY_DISCONNECTED=ON ${ARGN})
  run(${CMAKE_COMMAND} --install ${work}/gradkern --prefix ${work}/first)
  file(RENAME ${work}/first ${destination})
endfunction()

# The consumer's program gave the right answer, on threads if it has OpenMP.
function(check_program program eigen)
  run(${program})
  set(threads "1 thread")
  if(openmp)
    set(threads "3 threads")
  endif()
  expect("^gradkern ${version}, .*, ${threads} softmax 0.75 ${eigen} Eigen")
endfunction()

# The consumer compiles nothing of ours, and has no flag but the documented ones and `asked_for`.
function(check_commands)
  file(READ ${work}/consumer/compile_commands.json commands)
  string(JSON count LENGTH "${commands}")
  foreach(number RANGE 1 ${count})
    math(EXPR index "${number} - 1")
    string(JSON output GET "${commands}" ${index} command)
    expect(" -o CMakeFiles/consumer.dir/")
    separate_arguments(flags UNIX_COMMAND "${output}")
    list(FILTER flags INCLUDE REGEX "^-")
    list(FILTER flags EXCLUDE REGEX "^-(I.*|isystem|std=gnu\\+\\+20|fopenmp.*|o|c)$")
    if(NOT "${flags}" STREQUAL "${asked_for}")
      message(FATAL_ERROR "Expected the flags \"${asked_for}\", not \"${flags}\", in ${output}")
    endif()
  endforeach()
endfunction()

# consume(with|without CMAKE_ARGUMENTS...), where the first word is about Eigen.
function(consume eigen)
  run(${configure_consumer} ${ARGN})
  check_commands()
  run(${CMAKE_COMMAND} --build ${work}/consumer --parallel 1)
  check_program(${work}/consumer/consumer ${eigen})
endfunction()

function(consume_sources)
  consume(${ARGV})
  run(${CMAKE_CTEST_COMMAND} --test-dir ${work}/consumer --show-only)
  expect("Total Tests: 0")
  run(${CMAKE_COMMAND} --install ${work}/consumer --prefix ${work}/prefix)
  if(EXISTS ${work}/prefix)
    message(FATAL_ERROR "The consumer installed our files in ${work}/prefix")
  endif()
endfunction()

function(compile_by_hand)
  run(${compiler} -std=c++20 ${consumer}/main.cpp -o ${work}/program ${ARGV})
  check_program(${work}/program with)
endfunction()

function(route_install)
  install_gradkern(${prefix})
  file(STRINGS ${work}/gradkern/CMakeCache.txt sought REGEX "^[A-Za-z0-9_]+_DIR:PATH=")
  list(FILTER sought EXCLUDE REGEX "^(xsimd|Eigen3|FETCHCONTENT_BASE)_DIR")
  if(sought OR EXISTS ${work}/gradkern/_deps)
    message(FATAL_ERROR "Installing looked for more than xsimd and Eigen: ${sought}")
  endif()
  file(GLOB_RECURSE headers RELATIVE ${source} ${source}/include/*)
  file(GLOB_RECURSE installed RELATIVE ${prefix} ${prefix}/include/*)
  if(NOT installed STREQUAL headers)
    message(FATAL_ERROR "${prefix}/include differs from ${source}/include")
  endif()
endfunction()

function(route_find_package_two_units)
  consume(with -D CMAKE_PREFIX_PATH=${prefix} -D REQUEST=${version} -D SOURCES=*_unit.cpp)
endfunction()

function(route_missing_dependencies)
  list(APPEND configure_consumer -D CMAKE_PREFIX_PATH=${prefix})
  consume(without ${no_eigen})
  refused(${configure_consumer} -D COMPONENT=spd)
  expect("gradkern needs Eigen3 3.4 or newer")
  refused(${configure_consumer} -D COMPONENT=compiled)
  expect("installed without GRADKERN_COMPILED=ON")
  refused(${configure_consumer} -D COMPONENT=fft)
  expect("gradkern has no component fft")
  refused(${configure_consumer} -D COMPONENT= -D REQUEST=99)
  expect("compatible with requested version \"99\"")

  file(WRITE ${work}/old/xsimdConfig.cmake "add_library(xsimd INTERFACE IMPORTED)")
  file(WRITE ${work}/old/xsimdConfigVersion.cmake "set(PACKAGE_VERSION 7.6)")
  refused(${configure_consumer} -D REQUEST= -D xsimd_DIR=${work}/old)
  expect("gradkern needs xsimd 8.1 or newer, but .* has 7.6")
  refused(${configure_consumer} ${no_xsimd})
  expect("gradkern needs xsimd 8.1 or newer. Add")
endfunction()

function(route_cpack_native)
  run(${CMAKE_CPACK_COMMAND} --config ${scratch}/install/gradkern/CPackConfig.cmake -B ${work})
  file(ARCHIVE_EXTRACT INPUT ${work}/gradkern-${version}.tar.gz DESTINATION ${work})
  set(asked_for -march=native)
  consume(with -D CMAKE_PREFIX_PATH=${work}/gradkern-${version} -D LIBRARY=gradkern::native)
endfunction()

function(route_pkg_config)
  need(pkg_config pkg-config)
  foreach(root ${xsimd_include}/.. ${eigen_include}/../.. ${prefix})
    set(ENV{PKG_CONFIG_PATH} "${root}/share/pkgconfig:$ENV{PKG_CONFIG_PATH}")
  endforeach()
  run(${pkg_config} --exact-version=${version} gradkern)
  run(${pkg_config} --cflags --libs gradkern)
  separate_arguments(flags UNIX_COMMAND "${output}")
  compile_by_hand(${flags})
endfunction()

# The repository is made from the working tree, which may have no commits or uncommitted changes.
function(route_fetch_content)
  need(git git)
  file(COPY ${source}/CMakeLists.txt ${source}/cmake ${source}/include DESTINATION ${work}/git)
  set(git ${git} -C ${work}/git -c user.name=test -c user.email=test -c commit.gpgsign=false)
  run(${git} init --initial-branch main)
  run(${git} add .)
  run(${git} commit --no-verify --message test)
  consume_sources(with -D GIT_URL=file://${work}/git)
endfunction()

function(route_add_subdirectory_without_eigen)
  consume_sources(without -D SUBDIRECTORY=${source} -D GRADKERN_EIGEN=OFF ${no_eigen}
                  -D FETCHCONTENT_FULLY_DISCONNECTED=ON)
endfunction()

# The library takes none of a parent's instruction sets, and is optimised in its debug build.
function(route_compiled_in_a_parent)
  run(${configure_consumer} -D SUBDIRECTORY=${source} -D GRADKERN_COMPILED=ON
      -D LIBRARY=gradkern::compiled -D CMAKE_BUILD_TYPE=Debug -D CMAKE_CXX_FLAGS=-march=native
      -D "CMAKE_CXX_FLAGS_DEBUG=-mfma -mbmi" -D OPTIONS=-mavx512f -D SKBUILD=2)
  file(STRINGS ${work}/consumer/compile_commands.json output REGEX "command.*/gradkern_[a-z]+")
  expect("-O2 [^;]*module_reference")
  string(REGEX MATCHALL " -m[^ ]+" flags "${output}")
  list(FILTER flags EXCLUDE REGEX "^ -march=(x86-64(-v[34])?|armv8-a)$")
  if(flags)
    message(FATAL_ERROR "The parent's flags reached the library: ${flags}")
  endif()
endfunction()

function(route_include_path)
  if(openmp)
    set(threads -fopenmp)
  endif()
  compile_by_hand(-I${source}/include -I${xsimd_include} -I${eigen_include} ${threads})
endfunction()

# Folders laid out like the upstream releases stand for the downloads, and are gone when it is used.
function(route_downloaded_dependencies)
  set(downloads ${work}/downloads)
  file(COPY ${xsimd_include}/xsimd DESTINATION ${downloads}/xsimd/include)
  file(COPY ${eigen_include}/Eigen ${eigen_include}/unsupported DESTINATION ${downloads}/eigen)
  install_gradkern(${work}/prefix ${no_xsimd} -D FETCHCONTENT_SOURCE_DIR_XSIMD=${downloads}/xsimd
                                  ${no_eigen} -D FETCHCONTENT_SOURCE_DIR_EIGEN3=${downloads}/eigen)
  file(REMOVE_RECURSE ${downloads})
  consume(with -D CMAKE_PREFIX_PATH=${work}/prefix -D COMPONENT=spd ${no_xsimd} ${no_eigen})
  file(READ ${work}/prefix/share/pkgconfig/gradkern.pc output)
  expect("Requires: Cflags: .*/gradkern-dependencies/xsimd .*/gradkern-dependencies/Eigen3")
endfunction()

function(route_cuda)
  need(nvcc nvcc HINTS /usr/local/cuda/bin)
  run(${configure_consumer} -D CMAKE_PREFIX_PATH=${prefix} ${no_xsimd} ${no_eigen}
      -D LANGUAGES=CUDA -D CMAKE_CUDA_COMPILER=${nvcc} -D CMAKE_CUDA_ARCHITECTURES=80
      -D COMPONENT=cuda -D LIBRARY=gradkern::cuda -D SOURCES=gpu.cu)
  run(${CMAKE_COMMAND} --build ${work}/consumer)
endfunction()

cmake_language(CALL route_${ROUTE})
