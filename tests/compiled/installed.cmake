# Installs this build, moves it, and uses gradkern::compiled from there without xsimd or Eigen.
# Run as: cmake -D SETTINGS=... -D BUILD=... -P installed.cmake
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/../package/support.cmake)

set(work ${scratch}/compiled)
set(prefix ${work}/moved)
set(caller ${CMAKE_CURRENT_LIST_DIR}/caller.cpp)
file(REMOVE_RECURSE ${work})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/first)
file(RENAME ${work}/first ${prefix})

run(${CMAKE_COMMAND} -S ${source}/tests/package/consumer -B ${work}/consumer -G ${generator}
    -D CMAKE_CXX_COMPILER=${compiler} -D CMAKE_CXX_FLAGS= -D CMAKE_PREFIX_PATH=${prefix}
    -D CMAKE_DISABLE_FIND_PACKAGE_xsimd=ON -D CMAKE_DISABLE_FIND_PACKAGE_Eigen3=ON
    -D LIBRARY=gradkern::compiled -D SOURCES=${caller})
run(${CMAKE_COMMAND} --build ${work}/consumer)
run(${work}/consumer/consumer)
expect("all is right")

run(${compiler} -std=c++20 -DGRADKERN_COMPILED -I${prefix}/include -M ${caller})
expect("gradkern/compiled/run.hpp")
if(output MATCHES "/(xsimd|Eigen|gradkern/cpu/[a-z]+)/[^ ]+")
  message(FATAL_ERROR "A caller of the compiled library parses ${CMAKE_MATCH_0}")
endif()

find_program(pkg_config pkg-config REQUIRED)
set(ENV{PKG_CONFIG_PATH} ${prefix}/share/pkgconfig)
run(${pkg_config} --cflags --libs gradkern-compiled)
separate_arguments(flags UNIX_COMMAND "${output}")
run(${compiler} -std=c++20 ${caller} -o ${work}/by_hand ${flags})
run(${work}/by_hand)
expect("all is right")

# A user who ships the library without its modules is told so.
file(GLOB modules ${prefix}/lib*/gradkern-${version})
file(REMOVE_RECURSE ${modules})
refused(${work}/by_hand)
expect("gradkern cannot load its [a-z0-9]+ kernels: .* must lie beside the library")
