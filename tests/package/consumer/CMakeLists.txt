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
  find_package(gradkern ${REQUEST} REQUIRED ${COMPONENT})
  find_package(gradkern ${REQUEST} REQUIRED ${COMPONENT})  # twice, as large projects do
endif()

set(LIBRARY gradkern::gradkern CACHE STRING "The target to link to")
set(SOURCES main.cpp CACHE STRING "A pattern for the files to compile")
file(GLOB sources ${SOURCES})
add_executable(consumer ${sources})
target_link_libraries(consumer PRIVATE ${LIBRARY})
