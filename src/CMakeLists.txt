# gradkern::compiled: a small loader, and beside it a folder with one module of kernels for each
# instruction set, one for the reference and one for the GPU.
gradkern_compile_for_baseline()
if(NOT PROJECT_IS_TOP_LEVEL)
  add_compile_options(-O2)  # a parent's debug build still gets fast kernels
endif()
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
include_directories(.)

set(module_folder gradkern-${PROJECT_VERSION})
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)

function(gradkern_export_only target map)
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    target_link_options(${target} PRIVATE LINKER:--version-script=${map})
    set_target_properties(${target} PROPERTIES LINK_DEPENDS ${map})
  endif()
endfunction()

add_library(gradkern_compiled SHARED dispatch.cpp modules.cpp)
add_library(gradkern::compiled ALIAS gradkern_compiled)
# There is no ABI, so each version is a library of another name. An instantiation over hidden types
# would be hidden too, so here the version script alone does the hiding.
set_target_properties(gradkern_compiled PROPERTIES CXX_VISIBILITY_PRESET default
  EXPORT_NAME compiled OUTPUT_NAME gradkern VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
target_compile_features(gradkern_compiled PUBLIC cxx_std_20)
target_include_directories(gradkern_compiled PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_definitions(gradkern_compiled PUBLIC GRADKERN_COMPILED)
list(JOIN gradkern_levels , levels)
set_source_files_properties(modules.cpp PROPERTIES COMPILE_DEFINITIONS
  "GRADKERN_BUILT_LEVELS=${levels};GRADKERN_MODULE_FOLDER=\"${module_folder}\"")
target_link_libraries(gradkern_compiled
  PRIVATE $<BUILD_INTERFACE:gradkern> $<BUILD_INTERFACE:gradkern_warnings> ${CMAKE_DL_LIBS})
gradkern_export_only(gradkern_compiled ${CMAKE_CURRENT_SOURCE_DIR}/library.map)

# The caller adds the sources. Nothing can link to a module.
function(gradkern_add_module name backend)
  add_library(gradkern_module_${name} MODULE)
  set_target_properties(gradkern_module_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name} SUFFIX .so
    LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:gradkern_compiled>/${module_folder})
  target_compile_definitions(gradkern_module_${name} PRIVATE GRADKERN_MODULE_BACKEND=${backend})
  gradkern_export_only(gradkern_module_${name} ${PROJECT_SOURCE_DIR}/src/module.map)
  add_dependencies(gradkern_compiled gradkern_module_${name})
  set_property(GLOBAL APPEND PROPERTY gradkern_modules gradkern_module_${name})
endfunction()

function(gradkern_add_host_module name backend level)
  gradkern_add_module(${name} ${backend})
  target_sources(gradkern_module_${name} PRIVATE ${kernel_sources})
  target_compile_options(gradkern_module_${name} PRIVATE ${gradkern_flags_${level}})
  target_compile_definitions(gradkern_module_${name} PRIVATE GRADKERN_MODULE_LEVEL=${level})
  target_link_libraries(gradkern_module_${name} PRIVATE gradkern gradkern_warnings)
  set_target_properties(gradkern_module_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# A family's parts share many kernels, which one unit compiles once.
foreach(source IN LISTS kernel_sources)
  get_filename_component(family ${source} NAME_WE)
  string(REGEX REPLACE "_.*" "" family ${family})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${family})
endforeach()
foreach(level IN LISTS gradkern_levels)
  gradkern_add_host_module(${level} cpu ${level})
  set_target_properties(gradkern_module_${level} PROPERTIES UNITY_BUILD_MODE GROUP)
endforeach()
if(NOT (SKBUILD AND PROJECT_IS_TOP_LEVEL))  # the Python package has no reference back end
  gradkern_add_host_module(reference reference ${gradkern_baseline})
endif()
if(TARGET gradkern::cuda)
  add_subdirectory(cuda)
endif()

# Installs the modules beside a library that goes to `folder`. Other arguments go to install().
function(gradkern_install_modules folder)
  get_property(modules GLOBAL PROPERTY gradkern_modules)
  install(TARGETS ${modules} LIBRARY DESTINATION ${folder}/gradkern-${PROJECT_VERSION} ${ARGN})
endfunction()
