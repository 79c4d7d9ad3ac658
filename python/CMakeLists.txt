# The Python package's extensions, which hold bindings alone: _cpu, and _cuda where the compiled
# library has the GPU's kernels. That library is installed beside them.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
gradkern_compile_for_baseline()

# The extension for a back end, from src/BACKEND.cpp and the sources that both share.
function(add_extension backend)
  file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/(cpu|cuda)\\.cpp$")
  nanobind_add_module(_${backend} NOMINSIZE NB_STATIC NB_SUPPRESS_WARNINGS
                      ${sources} src/${backend}.cpp)
  target_compile_definitions(_${backend} PRIVATE GRADKERN_PYTHON_MODULE=_${backend})
  target_link_libraries(_${backend} PRIVATE gradkern::compiled gradkern_warnings)
  if(APPLE)
    set_target_properties(_${backend} PROPERTIES INSTALL_RPATH @loader_path)
    # nanobind lets only a list of Python's symbols stay undefined, and we use others.
    target_link_options(_${backend} PRIVATE LINKER:-undefined,dynamic_lookup)
  else()
    set_target_properties(_${backend} PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
  install(TARGETS _${backend} LIBRARY DESTINATION gradkern COMPONENT python)
endfunction()

add_extension(cpu)
target_link_libraries(_cpu PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
if(TARGET gradkern::cuda)
  add_extension(cuda)
  target_compile_definitions(_cuda PRIVATE GRADKERN_PYTHON_CUDA)
endif()

install(TARGETS gradkern_compiled LIBRARY DESTINATION gradkern COMPONENT python NAMELINK_SKIP)
gradkern_install_modules(gradkern COMPONENT python)
