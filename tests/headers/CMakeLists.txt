# The target `headers` compiles each header alone, and takes any warning for an error. Those of the
# GPU need GRADKERN_CUDA or GRADKERN_EMULATOR.
add_library(headers OBJECT EXCLUDE_FROM_ALL)
set_target_properties(headers PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(headers PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0 -Werror>)
target_link_libraries(headers
  PRIVATE gradkern gradkern_warnings $<TARGET_NAME_IF_EXISTS:dlpack::dlpack>)

set(root ${PROJECT_SOURCE_DIR}/include)
file(GLOB_RECURSE headers RELATIVE ${root} CONFIGURE_DEPENDS ${root}/*)
if(NOT dlpack_FOUND)
  list(REMOVE_ITEM headers gradkern/interop/dlpack.hpp)
endif()
foreach(header IN LISTS headers)
  string(MAKE_C_IDENTIFIER ${header} name)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name})
  if(header MATCHES "\\.hpp$")
    file(CONFIGURE OUTPUT ${unit}.cpp CONTENT "#include <${header}>\n")
    target_sources(headers PRIVATE ${unit}.cpp)
  elseif(TARGET gradkern::cuda)
    file(CONFIGURE OUTPUT ${unit}.cu CONTENT "#include <${header}>\n")
    gradkern_add_kernels(headers ${unit}.cu)
  endif()
endforeach()
