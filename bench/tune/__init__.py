"""The tuner of convolution. `./dev bench tune` runs it."""
