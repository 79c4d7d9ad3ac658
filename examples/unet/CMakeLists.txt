gradkern_require(CLI11)
gradkern_require(stb)

add_executable(unet
  cpu.cpp layers.cpp main.cpp network.cpp picture.cpp profile.cpp scan.cpp segment.cpp training.cpp)
target_link_libraries(unet PRIVATE example_support CLI11::CLI11 stb::stb)
# For OpenMP, which --threads and the demo's own loops need. The compiled library keeps it private.
target_link_libraries(unet PRIVATE gradkern)
# A square root that may set errno keeps Adam's loop from being vectorised.
target_compile_options(unet PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno>)

if(TARGET gradkern::cuda)
  gradkern_add_kernels(unet gpu.cu)
  # For the element-wise kernels here. gradkern's own need no flag.
  target_compile_options(unet PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
else()
  target_sources(unet PRIVATE no_gpu.cpp)
endif()
