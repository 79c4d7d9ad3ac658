# The headers, the compiled library, the CMake package and the pkg-config files. Each refers to the
# others by a relative path, so the prefix can be moved.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_DATADIR}/cmake/gradkern)
set(copies_dir gradkern-dependencies)
set(licence_dir ${CMAKE_INSTALL_DATADIR}/doc/gradkern)
file(RELATIVE_PATH config_to_copies ${CMAKE_INSTALL_FULL_DATADIR}/cmake/gradkern
                                    ${CMAKE_INSTALL_FULL_INCLUDEDIR}/${copies_dir})
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig
                                 ${CMAKE_INSTALL_FULL_INCLUDEDIR})

install(DIRECTORY include/gradkern DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${licence_dir})
install(TARGETS gradkern gradkern_native gradkern_cuda EXPORT gradkern-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(GRADKERN_COMPILED)
  install(TARGETS gradkern_compiled EXPORT gradkern-targets
          LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  gradkern_install_modules(${CMAKE_INSTALL_LIBDIR})
endif()
install(EXPORT gradkern-targets NAMESPACE gradkern:: DESTINATION ${config_dir})

# A dependency that was downloaded would vanish with the build folder, so the folders of its headers
# are installed too, where they hide no other copy.
set(pc_requires "")
set(pc_copies "")
function(gradkern_install_dependency name)
  get_property(root GLOBAL PROPERTY gradkern_fetched_${name})
  if(NOT root)
    string(TOLOWER "${name} >= ${gradkern_oldest_${name}}" requirement)
    set(pc_requires ${pc_requires} ${requirement} PARENT_SCOPE)
    return()
  endif()
  foreach(folder IN LISTS ARGN)
    string(REGEX REPLACE "^include/" "" included_as ${folder})
    install(DIRECTORY ${root}/${folder}/
            DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${copies_dir}/${name}/${included_as})
  endforeach()
  file(GLOB licences ${root}/LICENSE* ${root}/COPYING*)
  install(FILES ${licences} DESTINATION ${licence_dir}/${name})
  set(pc_copies ${pc_copies} "-I\${includedir}/${copies_dir}/${name}" PARENT_SCOPE)
endfunction()

gradkern_install_dependency(xsimd include/xsimd)
if(GRADKERN_EIGEN)
  gradkern_install_dependency(Eigen3 Eigen unsupported/Eigen)
endif()

configure_file(cmake/gradkern-config.cmake.in gradkern-config.cmake @ONLY)
write_basic_package_version_file(gradkern-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/consumer.cmake ${PROJECT_BINARY_DIR}/gradkern-config.cmake
              ${PROJECT_BINARY_DIR}/gradkern-config-version.cmake DESTINATION ${config_dir})

list(JOIN pc_requires ", " pc_requires)
list(JOIN pc_copies " " pc_copies)
set(pc_openmp "")
if(GRADKERN_OPENMP AND OpenMP_CXX_FOUND)
  set(pc_openmp -fopenmp)  # the spelling that g++ and clang share
endif()
configure_file(cmake/gradkern.pc.in gradkern.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gradkern.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(GRADKERN_COMPILED)
  file(RELATIVE_PATH pc_to_lib ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR})
  get_target_property(pc_macros gradkern_compiled INTERFACE_COMPILE_DEFINITIONS)
  list(JOIN pc_macros " -D" pc_macros)
  configure_file(cmake/gradkern-compiled.pc.in gradkern-compiled.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/gradkern-compiled.pc
          DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  if(NOT GRADKERN_COMPILED)
    set(CPACK_PACKAGE_FILE_NAME gradkern-${PROJECT_VERSION})  # one archive serves every system
  endif()
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES /\\.git ^${PROJECT_SOURCE_DIR}/build ^${PROJECT_BINARY_DIR}/)
  set(CPACK_VERBATIM_VARIABLES ON)
  include(CPack)
endif()
