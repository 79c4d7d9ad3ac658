// The methods on which the tests that every back end shares try the GPU.

#include "conv/samples.hpp"

namespace test {

std::vector<method> methods_for(const layer& l, pass /*which*/) {
  std::vector<method> methods;
  for (const arrangement order : {arrangement::channels_first, arrangement::channels_last}) {
    method how{.bias = true, .inputs = order, .output = order};
    methods.push_back(how);
    if (order == arrangement::channels_last)
      methods.push_back({.backend = method::plan, .bias = true});
    how.tiling = static_cast<unsigned>(l.x.count() + std::ssize(methods));
    methods.push_back(how);
  }
  return methods;
}

}  // namespace test
