# A user's project. It takes gradkern from GIT_URL, from SUBDIRECTORY, or else as a package.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX ${LANGUAGES})
enable_testing()

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(gradkern GIT_REPOSITORY ${GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gradkern)
elseif(SUBDIRECTORY)
  add_subdirectory(${SUBDIRECTORY} gradkern)
else()
  # Large projects ask twice, and the first call may find less, or fail quietly.
  set(GRADKERN_EIGEN OFF)
  find_package(gradkern QUIET)
  unset(GRADKERN_EIGEN)
  find_package(gradkern ${REQUEST} REQUIRED ${COMPONENT})
endif()

set(LIBRARY gradkern::gradkern CACHE STRING "The target to link to")
set(SOURCES main.cpp CACHE STRING "A pattern for the files to compile")
file(GLOB sources ${SOURCES})
add_executable(consumer ${sources})
target_link_libraries(consumer PRIVATE ${LIBRARY})
