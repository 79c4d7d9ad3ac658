gradkern_require(CLI11)
gradkern_require(stb)

add_executable(unet
  layers.cpp main.cpp network.cpp picture.cpp profile.cpp scan.cpp segment.cpp training.cpp)
target_link_libraries(unet PRIVATE example_support CLI11::CLI11 stb::stb)
# A square root that may set errno keeps Adam's loop from being vectorised.
target_compile_options(unet PRIVATE -fno-math-errno)
