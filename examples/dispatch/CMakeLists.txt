# One program for every x86-64 processor, and a whole library of its kernels for each level.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()

# Each target here names its own level, which the build's flags must not raise.
string(REGEX REPLACE "(^| )-m(arch|tune|s+e|avx|fma|f16c|bmi|lzcnt|popcnt|movbe)[^ ]*" ""
       CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS}")

# Hidden visibility is not enough: the standard library marks its templates visible. The loader
# could then bind one library's calls to another's copies, which were compiled for another level.
add_library(dispatch_hidden INTERFACE)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(dispatch_hidden INTERFACE -fvisibility=hidden -fvisibility-inlines-hidden)
target_link_options(dispatch_hidden INTERFACE LINKER:--version-script=${exports})
set_target_properties(dispatch_hidden PROPERTIES INTERFACE_LINK_DEPENDS ${exports})

set(warnings $<TARGET_NAME_IF_EXISTS:gradkern_warnings>)  # none in a copy of this folder

add_executable(dispatch main.cpp)
target_compile_options(dispatch PRIVATE -march=x86-64)
target_link_libraries(dispatch PRIVATE gradkern::gradkern ${warnings} ${CMAKE_DL_LIBS})

# Modules, which nothing can link to: even loading one runs code of its level.
function(add_level level flag)
  add_library(kernels_${level} MODULE kernels.cpp)
  target_compile_options(kernels_${level} PRIVATE ${flag})
  target_link_libraries(kernels_${level}
    PRIVATE gradkern::gradkern ${warnings} dispatch_hidden)
  add_dependencies(dispatch kernels_${level})
endfunction()

add_level(sse -march=x86-64)
add_level(avx2 -march=x86-64-v3)
add_level(avx512 -march=x86-64-v4)
