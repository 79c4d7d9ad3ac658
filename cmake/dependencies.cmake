find_package(xsimd REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

# Debian 12's xsimd package links to xtl without finding it. We use nothing of xtl.
get_target_property(xsimd_is_imported xsimd IMPORTED)
if(xsimd_is_imported AND NOT TARGET xtl)
  set_target_properties(xsimd PROPERTIES INTERFACE_LINK_LIBRARIES "")
endif()
