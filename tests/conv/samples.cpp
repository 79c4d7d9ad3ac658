#include "samples.hpp"

namespace test {

std::vector<layer> small_layers() {
  return {
      plain_layer({2, 32, 5, 6, 7}, {32, 32, 3, 3, 3}, {.padding = 1}),
      plain_layer({2, 3, 7, 8, 19}, {5, 3, 3, 3, 3}),
      plain_layer({2, 18, 14, 21}, {4, 9, 3, 5}, {.stride = 2, .groups = 2}),
      plain_layer({2, 5, 13, 22}, {17, 5, 3, 3}, {.dilation = {2, 3}}),
      plain_layer({2, 4, 50}, {3, 4, 2}, {.stride = 3}),  // a third of x is never read
      plain_layer({2, 19, 12, 21}, {19, 1, 3, 3}, {.groups = 19}),
      plain_layer({1, 70, 10, 40}, {70, 1, 3, 3}, {.groups = 70}),  // several blocks of channels
      plain_layer({2, 19, 5, 9, 20}, {19, 1, 3, 3, 7}, {.stride = 2, .padding = 1, .groups = 19}),
      transposed_layer({2, 17, 5, 9}, {17, 3, 4, 4}, {.stride = 2}, 1),
      transposed_layer({2, 17, 6, 11}, {17, 1, 3, 4}, {.stride = 2, .padding = 1, .groups = 17}),
  };
}

std::vector<layer> large_layers() {
  return {
      plain_layer({1, 72, 9, 13, 14}, {66, 72, 3, 3, 3}, {.padding = 1}),
      plain_layer({2, 272, 9, 10}, {264, 272, 3, 3}, {.padding = 1}),
      plain_layer({2, 6, 13, 31, 33}, {4, 3, 3, 3, 3}, {.padding = 1, .groups = 2}),
      plain_layer({2, 3, 130, 141}, {3, 1, 3, 3}, {.padding = 1, .groups = 3}),
      plain_layer({2, 150, 37, 35}, {150, 1, 5, 5}, {.stride = {2, 1}, .groups = 150}),
      transposed_layer({2, 20, 33, 35}, {20, 6, 4, 4}, {.stride = 2, .padding = 1}),
  };
}

std::vector<layer> unusual_layers() {
  return {
      plain_layer({3, 1, 12, 150}, {20, 1, 5, 150}),
      plain_layer({2, 9, 40, 300}, {7, 9, 40, 1}),
      plain_layer({1, 1, 4400}, {2, 1, 4201}),
      plain_layer({1, 2, 7, 6}, {3, 2, 70, 70}, {.padding = 34}),
      plain_layer({1, 300, 3}, {2100, 300, 3}),
      plain_layer({2, 270, 4, 3}, {70, 270, 3, 3}, {.padding = 1}),
      plain_layer({2, 1, 9, 40, 31}, {5, 1, 1, 1, 1}),
      transposed_layer({1, 33, 20}, {33, 1, 1024}, {.stride = 256}),
      transposed_layer({1, 5, 3, 4}, {5, 2, 40, 40}, {.stride = 20, .padding = 10}),
      transposed_layer({2, 9, 30, 21}, {9, 2, 9, 9}, {.stride = 3, .padding = 4}),
  };
}

}  // namespace test
