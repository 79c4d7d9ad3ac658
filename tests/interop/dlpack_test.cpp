#include "gradkern/interop/dlpack.hpp"

#include <array>

#include "gradkern/ops/spd/params.hpp"
#include "support/refusal.hpp"

namespace {

/// A row-major [2, 3] tensor of f32 on the CPU, for a test to spoil.
struct sample {
  alignas(8) std::array<float, 16> data{};
  std::array<std::int64_t, 2> sizes{2, 3};
  DLTensor tensor{data.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes.data(), nullptr, 0};

  void check_refused(const char* phrase, DLDevice device = {kDLCPU, 0}) const {
    test::check_refused([&] { gk::as_view<float>(tensor, device); }, {phrase});
  }
};

template <class... Types>
int types_held(const DLTensor& tensor) {
  return (int{gk::has_dtype<Types>(tensor)} + ...);
}

}  // namespace

TEST_CASE_METHOD(sample, "dlpack: strides and byte_offset place the elements", "[dlpack]") {
  CHECK(gk::as_view<float>(tensor).sizes() == gk::shape{2, 3});
  CHECK(&gk::as_view<const float>(tensor)(1, 1) == &data[4]);
  std::array<std::int64_t, 2> strides{-1, 4};
  tensor.strides = strides.data();
  tensor.byte_offset = 8;
  CHECK(&gk::as_view<float>(tensor)(1, 2) == &data[9]);
  CHECK(&gk::as_view<float>(DLManagedTensor{tensor, nullptr, nullptr})(1, 2) == &data[9]);

  sizes[0] = 0;
  tensor.data = nullptr;
  CHECK(gk::as_view<float>(tensor).data() == nullptr);
  const DLTensor scalar{data.data(), tensor.device, 0, tensor.dtype, nullptr, nullptr, 4};
  CHECK(&gk::as_view<float>(scalar)() == &data[1]);
}

TEST_CASE_METHOD(sample, "dlpack: each dtype is one element type and no other", "[dlpack]") {
  const auto check = [&]<class T>(T /*element*/, DLDataType type) {
    tensor.dtype = type;
    CHECK(gk::as_view<const T>(tensor).size() == 6);
    CHECK(types_held<float, double, gk::float16, gk::bfloat16, gk::index_t, std::uint64_t,
                     std::int16_t, gk::spd_status>(tensor) == 1);
  };
  check(float{}, {kDLFloat, 32, 1});
  check(double{}, {kDLFloat, 64, 1});
  check(gk::float16{}, {kDLFloat, 16, 1});
  check(gk::bfloat16{}, {kDLBfloat, 16, 1});
  check(gk::index_t{}, {kDLInt, 64, 1});
  check(gk::spd_status{}, {kDLInt, 32, 1});

  tensor.dtype = {kDLBfloat, 16, 1};
  check_refused("the tensor holds bfloat16, but the view is of float32");
  tensor.dtype = {kDLFloat, 32, 4};
  check_refused("holds float32x4");
  tensor.dtype = {200, 8, 1};
  check_refused("holds type code 200 of 8 bits");
}

TEST_CASE_METHOD(sample, "dlpack: the view's device must reach the memory", "[dlpack]") {
  const DLDevice gpu{kDLCUDA, 1};
  check_refused("the tensor is on the CPU, but the view is for CUDA device 1", gpu);
  tensor.device = gpu;
  CHECK(gk::as_view<float>(tensor, gpu).data() == data.data());
  check_refused("is on CUDA device 1, but the view is for the CPU");
  check_refused("but the view is for CUDA device 0", {kDLCUDA, 0});
  for (const DLDeviceType shared : {kDLCUDAHost, kDLCUDAManaged}) {
    tensor.device = {shared, 0};
    CHECK(gk::as_view<float>(tensor).data() == gk::as_view<float>(tensor, gpu).data());
  }
  tensor.device = {kDLOpenCL, 0};
  check_refused("on a device of type 4");
  check_refused("must be for kDLCPU or kDLCUDA", tensor.device);
}

TEST_CASE_METHOD(sample, "dlpack: a malformed tensor is refused by its cause", "[dlpack]") {
  tensor.byte_offset = 2;
  check_refused("not aligned to the 4 bytes");
  tensor.byte_offset = ~std::uint64_t{3};
  check_refused("byte_offset is 18446744073709551612");
  tensor.byte_offset = 0;
  sizes = {2, -3};
  check_refused("negative");
  sizes = {INT64_MAX, 2};
  check_refused("overflows");
  tensor.shape = nullptr;
  check_refused("its shape is null");
  tensor.ndim = 9;
  check_refused("has 9 axes, but must have from 0 to 8");
  tensor.ndim = -1;
  check_refused("has -1 axes");
}

#ifdef DLPACK_MAJOR_VERSION
TEST_CASE_METHOD(sample, "dlpack: the version and read-only flag count", "[dlpack_versioned]") {
  DLManagedTensorVersioned managed{{DLPACK_MAJOR_VERSION, 99}, nullptr, nullptr, 0, tensor};
  CHECK(&gk::as_view<float>(managed)(1, 1) == &data[4]);
  managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK(&gk::as_view<const float>(managed)(1, 1) == &data[4]);
  test::check_refused([&] { gk::as_view<float>(managed); }, {"read-only"});
  test::check_refused([&] { gk::as_view<const float>(managed, {kDLCUDA, 0}); }, {"on the CPU"});
  managed.version = {77, 0};
  test::check_refused([&] { gk::as_view<const float>(managed); }, {"DLPack 77.0"});
}
#endif
