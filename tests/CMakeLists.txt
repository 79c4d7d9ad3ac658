gradkern_require(Catch2)
gradkern_require(nlohmann_json)

add_library(test_support STATIC support/main.cpp support/cases.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC GRADKERN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(test_support
  PUBLIC gradkern gradkern_warnings Catch2::Catch2 nlohmann_json::nlohmann_json)

# One program for each folder.
foreach(family core conv pool softmax spd)
  file(GLOB sources CONFIGURE_DEPENDS ${family}/*.cpp)
  if(sources)
    add_executable(test_${family} ${sources})
    target_link_libraries(test_${family} PRIVATE test_support)
    add_test(NAME ${family} COMMAND test_${family})
  endif()
endforeach()
