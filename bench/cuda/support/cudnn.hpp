// What the families share of cuDNN: its handle, its descriptors, and the trials of its methods.
#pragma once

#include <string>
#include <vector>

#include <cudnn.h>

#include "cuda/support/array.hpp"
#include "cuda/support/options.hpp"

namespace bench::gpu {

void ok(cudnnStatus_t status);

/// This thread's.
cudnnHandle_t cudnn();

cudnnDataType_t cudnn_type(dtype type);

/// The factors that scale an f32 or bf16 result and what it replaces.
inline constexpr float one = 1;
inline constexpr float zero = 0;

template <class T>
std::shared_ptr<T> make_descriptor(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* made = nullptr;
  ok(create(&made));
  return {made, destroy};
}

/// cuDNN wants two spatial axes or more, so this appends `filler` up to `rank` numbers.
template <class Integer>
std::vector<Integer> padded(const gk::shape& values, std::size_t rank, Integer filler) {
  std::vector<Integer> list;
  for (const index_t value : values) list.push_back(static_cast<Integer>(value));
  if (list.size() < rank) list.resize(rank, filler);
  return list;
}

std::shared_ptr<cudnnTensorStruct> describe(const array& tensor);

struct method {
  std::string name;
  task run;
};

/// Tries each method, and enters the fastest one whose result is right, if there is one.
void enter_fastest(const std::vector<method>& methods, gk::layout order, const check& error,
                   double tolerance, const options& given, std::vector<contender>& contenders);

}  // namespace bench::gpu
