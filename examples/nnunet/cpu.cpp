// The network on the CPU.
#include <cstring>
#include <new>

#include "gradkern/fused.hpp"
#include "nnunet/predictor_on.hpp"

namespace nnunet {
namespace {

struct cpu_device {
  using backend = gk::cpu;
  static constexpr std::align_val_t cache_line{64};

  static std::string name() { return "the CPU"; }
  static void* allocate(std::size_t bytes) { return operator new(bytes, cache_line); }
  static void release(void* memory) { operator delete(memory, cache_line); }
  static void transfer(const void* from, void* to, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }
  static void wait() {}
};

}  // namespace

std::unique_ptr<predictor> open_cpu(const weights& trained, const triple& window, int threads) {
  return std::make_unique<predictor_on<cpu_device, float>>(gk::cpu{.threads = threads}, trained,
                                                           window);
}

}  // namespace nnunet
