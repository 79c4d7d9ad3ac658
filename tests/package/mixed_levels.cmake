# gk::build_info answers for the calling file, on an old processor, even when the linker has first
# seen its inline functions compiled for AVX-512.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/support.cmake)

need(qemu qemu-x86_64)
set(work ${scratch}/mixed_levels)
file(MAKE_DIRECTORY ${work})
set(compile ${compiler} -std=c++20 -O2 -fno-inline -I${source}/include)
set(unit ${CMAKE_CURRENT_LIST_DIR}/mixed_levels.cpp)
run(${compile} -march=x86-64-v4 -DNEVER_RUN -c ${unit} -o ${work}/wide.o)
run(${compile} -march=x86-64 ${work}/wide.o ${unit} -o ${work}/program)
run(${qemu} -cpu Nehalem ${work}/program)
