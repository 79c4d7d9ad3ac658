#include "support/mirror.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#include "gradkern/cuda/device.cuh"

namespace test {
namespace {

void check(const char* step, cudaError_t code) {
  gradkern::detail::gpu::check("mirror", step, code);
}

/// Without a GPU, a program that links this ends with the status that CTest reports as a skip.
[[maybe_unused]] const int devices = [] {
  constexpr int skipped = 77;
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (count > 0) return count;
  std::printf("Skipped, for want of a GPU: %s\n", cudaGetErrorString(code));
  std::exit(skipped);
}();

/// The copy of the host's bytes from `begin` to `end`.
struct region {
  std::byte *begin, *end;
  std::size_t guard;
  // NOLINTNEXTLINE(readability-redundant-member-init)
  std::shared_ptr<std::byte> memory{};

  std::size_t size() const { return static_cast<std::size_t>(end - begin); }
  std::byte* copy_of(const std::byte* host) const { return memory.get() + guard + (host - begin); }

  void upload() {
    memory = device_bytes(size() + 2 * guard);
    if (guard > 0) check("cudaMemset", cudaMemset(memory.get(), 0xff, size() + 2 * guard));
    check("cudaMemcpy", cudaMemcpy(copy_of(begin), begin, size(), cudaMemcpyHostToDevice));
  }

  void check_guards() const {
    if (guard == 0) return;
    std::vector<std::byte> found(guard);
    for (const std::byte* side : {memory.get(), copy_of(end)}) {
      check("cudaMemcpy", cudaMemcpy(found.data(), side, guard, cudaMemcpyDeviceToHost));
      if (found != std::vector(guard, std::byte{0xff})) {
        throw std::logic_error("a kernel wrote outside its tensor");
      }
    }
  }
};

}  // namespace

std::shared_ptr<std::byte> device_bytes(std::size_t count) {
  std::byte* memory = nullptr;
  check("cudaMalloc", cudaMalloc(&memory, count));
  return {memory, [](std::byte* owned) { cudaFree(owned); }};
}

void mirror::note(const void* data, std::size_t element, indices sizes, indices strides,
                  bool written, const std::function<void(std::byte*)>& point_at) {
  if (data == nullptr || std::count(sizes.begin(), sizes.end(), 0) > 0) return point_at(nullptr);
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only what is `written` comes back
  auto* const first = static_cast<std::byte*>(const_cast<void*>(data));
  tensor added{first, first, first + element, element, written, point_at};
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const auto reach = (sizes[axis] - 1) * strides[axis] * static_cast<gradkern::index_t>(element);
    (reach < 0 ? added.begin : added.end) += reach;
  }
  tensors_.push_back(added);
}

void mirror::run(const std::function<void()>& body) {
  static const bool shifted = std::getenv("GRADKERN_TEST_SHIFTED") != nullptr;
  std::sort(tensors_.begin(), tensors_.end(),
            [](const tensor& a, const tensor& b) { return std::less()(a.begin, b.begin); });
  std::vector<region> regions;
  std::vector<std::size_t> region_of;
  for (const tensor& t : tensors_) {
    if (regions.empty() || t.begin >= regions.back().end) {
      regions.push_back({t.begin, t.end, shifted ? 256 + t.element : 0});
    }
    regions.back().end = std::max(regions.back().end, t.end);
    region_of.push_back(regions.size() - 1);
  }
  for (region& r : regions) r.upload();
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    tensors_[i].point_at(regions[region_of[i]].copy_of(tensors_[i].data));
  }

  body();
  check("a kernel", cudaDeviceSynchronize());

  for (const region& r : regions) r.check_guards();
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const tensor& t = tensors_[i];
    if (!t.written) continue;
    check("cudaMemcpy",
          cudaMemcpy(t.begin, regions[region_of[i]].copy_of(t.begin),
                     static_cast<std::size_t>(t.end - t.begin), cudaMemcpyDeviceToHost));
  }
}

}  // namespace test
