#include "hopper.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "cuda_runtime.h"
#include "gradkern/core/half.hpp"
#include "tensor_core.hpp"

namespace emulator {
namespace {

struct barrier_state {
  std::uint8_t parity;
  std::int64_t arrivals : 12;
  std::int64_t missing : 12;
  std::int64_t bytes : 32;
};
static_assert(sizeof(barrier_state) == 8);

barrier_state& barrier_at(unsigned address) {
  return *reinterpret_cast<barrier_state*>(shared_bytes(address, sizeof(barrier_state)));
}

void update(unsigned address, int arrivals, int bytes) {
  barrier_state& barrier = barrier_at(address);
  if (arrivals > barrier.missing) fail("a barrier has too many arrivals");
  barrier.missing = (barrier.missing - arrivals) & 0x7ff;
  barrier.bytes = static_cast<std::int32_t>(barrier.bytes + bytes);
  if (barrier.missing > 0 || barrier.bytes != 0) return;
  barrier.parity ^= 1U;
  barrier.missing = barrier.arrivals;
}

/// Bits 7 and up of an address flip its bits 4 and up: one, two or three of them.
unsigned swizzled(unsigned address, unsigned span) {
  return address ^ (address / 128 % (span / 16) * 16);
}

unsigned element_bytes(const CUtensorMap& map) {
  return map.type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4;
}

unsigned box_extent(const CUtensorMap& map, std::size_t axis) {
  return (map.box[axis] + map.strides[axis] - 1) / map.strides[axis];
}

void fill_box(unsigned to, const CUtensorMap& map, const std::array<int, 5>& at, unsigned cells) {
  const unsigned size = element_bytes(map);
  for (unsigned cell = 0; cell < cells; ++cell) {
    std::int64_t offset = 0;
    bool inside = true;
    for (unsigned axis = 1, rest = cell; axis < 5; rest /= box_extent(map, axis++)) {
      const std::int64_t index =
          std::int64_t{at[axis]} + std::int64_t{rest % box_extent(map, axis)} * map.strides[axis];
      inside = inside && static_cast<cuuint64_t>(index) < map.sizes[axis];
      offset += index * static_cast<std::int64_t>(map.pitches[axis - 1]);
    }
    for (unsigned i = 0; i < map.box[0]; ++i) {
      const std::int64_t index = std::int64_t{at[0]} + i;
      float bits = 0;
      if (inside && static_cast<cuuint64_t>(index) < map.sizes[0])
        std::memcpy(&bits, static_cast<const char*>(map.data) + offset + index * size, size);
      if (map.type == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32) bits = round_tf32(bits);
      std::memcpy(shared_bytes(swizzled(to + (cell * map.box[0] + i) * size, map.swizzle), size),
                  &bits, size);
    }
  }
}

constexpr unsigned max_columns = 256;

/// A matrix of some rows, or columns, by a depth of 32 bytes.
class operand {
 public:
  operand(const product& owner, std::uint64_t descriptor)
      : type_(owner.type),
        transposed_(owner.transposed),
        start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        swizzle_(std::array{0U, 128U, 64U, 32U}[descriptor >> 62]) {
    if ((descriptor & 0x3fff'c000'c000'c000) != 0) fail("a descriptor's field has overflowed");
  }

  unsigned depth() const { return 32 / size(); }

  /// Gives `count` rows from `first` on as [depth][row]. Every 16 aligned bytes lie together.
  void read(unsigned first, unsigned count, std::array<double, max_columns>* to) const {
    const unsigned lanes = 16 / size();
    for (unsigned row = 0; row < count; row += transposed_ ? lanes : 1) {
      for (unsigned k = 0; k < depth(); k += transposed_ ? 1 : lanes) {
        const std::byte* const packet = shared_bytes(address(first + row, k), 16);
        for (unsigned i = 0; i < lanes; ++i)
          (transposed_ ? to[k][row + i] : to[k + i][row]) = element(packet, i);
      }
    }
  }

 private:
  float element(const std::byte* packet, std::size_t i) const {
    if (type_ == factor_type::tf32) {
      unsigned word = 0;
      std::memcpy(&word, packet + 4 * i, 4);
      return std::bit_cast<float>(word >> 13 << 13);
    }
    std::uint16_t bits = 0;
    std::memcpy(&bits, packet + 2 * i, 2);
    return type_ == factor_type::f16 ? static_cast<float>(gradkern::float16::from_bits(bits))
                                     : std::bit_cast<float>(unsigned{bits} << 16);
  }

  static unsigned field(std::uint64_t descriptor, int first) {
    return (descriptor >> first & 0x3fff) * 16;
  }
  unsigned size() const { return type_ == factor_type::tf32 ? 4 : 2; }

  unsigned address(unsigned row, unsigned k) const {
    if (transposed_) {
      const unsigned byte = row * size();
      return swizzled(start_ + byte / swizzle_ * leading_ + byte % swizzle_ + k / 8 * stride_ +
                          k % 8 * swizzle_,
                      swizzle_);
    }
    const unsigned byte = k * size();
    if (swizzle_ == 0)
      return start_ + row / 8 * stride_ + row % 8 * 16 + byte / 16 * leading_ + byte % 16;
    return swizzled(start_ + row / 8 * stride_ + row % 8 * swizzle_ + byte, swizzle_);
  }

  factor_type type_;
  bool transposed_;
  unsigned start_, leading_, stride_, swizzle_;
};

/// The products that each warp has started, in groups. The last group is still open.
std::array<std::vector<std::vector<product>>, 32> started;

auto& own_groups() {
  auto& groups = started[threadIdx.x / 32];
  if (groups.empty()) groups.emplace_back();
  return groups;
}

/// Computes the 16 rows of this thread's warp.
void multiply(const product& next, by_lane<float*> sums) {
  const operand a(next, next.a);
  const operand b(next, next.b);
  const auto count = static_cast<unsigned>(next.columns);
  static std::array<double, max_columns> rows[16];
  static std::array<double, max_columns> columns[16];
  if (next.a_of_lanes) {
    for (unsigned i = 0; i < 128; ++i) {
      const auto word = std::bit_cast<unsigned>((*next.a_of_lanes)[i / 4][i % 4]);
      rows[i / 4 % 4 + i % 4 / 2 * 4][i / 16 + i % 2 * 8] = std::bit_cast<float>(word >> 13 << 13);
    }
  } else {
    a.read(threadIdx.x / 32 % 4 * 16, 16, rows);
  }
  b.read(0, count, columns);
  for (unsigned row = 0; row < 16; ++row) {
    for (unsigned first = 0; first < count; first += 8) {
      double totals[8]{};
      for (unsigned k = 0; k < a.depth(); ++k) {
        for (unsigned i = 0; i < 8; ++i) totals[i] += rows[k][row] * columns[k][first + i];
      }
      for (unsigned i = 0; i < 8; ++i) {
        float& sum = sums[static_cast<int>(row % 8 * 4 + i / 2)][first / 2 + row / 8 * 2 + i % 2];
        sum = towards_zero(sum + totals[i]);
      }
    }
  }
}

}  // namespace

void init_barrier(unsigned barrier, int arrivals) {
  barrier_at(barrier) = {0, arrivals & 0x7ff, arrivals & 0x7ff, 0};
}

void arrive(unsigned barrier, int expected_bytes) {
  update(barrier, 1, expected_bytes);
}

void await_phase(unsigned barrier, unsigned parity) {
  await_change(barrier_at(barrier).parity, parity);
}

void copy_bulk(unsigned to, const void* from, int bytes, unsigned barrier) {
  const auto size = static_cast<unsigned>(bytes);
  if ((to | size | reinterpret_cast<std::uintptr_t>(from)) % 16 != 0)
    fail("a bulk copy is not aligned");
  std::memset(shared_bytes(to, size), 0xff, size);
  defer([=] {
    std::memcpy(shared_bytes(to, size), from, size);
    update(barrier, 0, -bytes);
  });
}

void copy_box(unsigned to, const CUtensorMap& map, std::span<const int, 5> at, unsigned barrier) {
  const unsigned cells =
      box_extent(map, 1) * box_extent(map, 2) * box_extent(map, 3) * box_extent(map, 4);
  const unsigned size = cells * map.box[0] * element_bytes(map);
  if (to % 128 != 0) fail("a box's target is not aligned");
  std::memset(shared_bytes(to, size), 0xff, size);
  defer([=, start = std::array{at[0], at[1], at[2], at[3], at[4]}] {
    fill_box(to, map, start, cells);
    update(barrier, 0, -static_cast<int>(size));
  });
}

float round_tf32(float value) {
  return std::isfinite(value)
             ? std::bit_cast<float>((std::bit_cast<unsigned>(value) + 0x1000) >> 13 << 13)
             : value;
}

void start_product(const product& next) {
  if (lane() == 0) own_groups().back().push_back(next);
}

void commit_products() {
  if (lane() == 0) own_groups().emplace_back();
}

void await_products(int pending, float* sums) {
  const by_lane<float*> all = exchange(sums);
  if (lane() == 0) {
    for (auto& groups = own_groups(); std::ssize(groups) > pending + 1;
         groups.erase(groups.begin())) {
      for (const product& next : groups.front()) multiply(next, all);
    }
  }
  if (pending == 0) exchange(0);
}

}  // namespace emulator

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* data, const cuuint64_t* sizes, const cuuint64_t* pitches,
                                const cuuint32_t* box, const cuuint32_t* strides,
                                CUtensorMapInterleave /*interleave*/, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion /*promotion*/,
                                CUtensorMapFloatOOBfill /*fill*/) {
  if (rank != 5) return CUDA_ERROR_INVALID_VALUE;
  *map = {data, type, {}, {}, {}, {}, swizzle};
  std::copy_n(sizes, 5, map->sizes);
  std::copy_n(pitches, 4, map->pitches);
  std::copy_n(box, 5, map->box);
  std::copy_n(strides, 5, map->strides);
  const auto all_within = [](const auto& values, cuuint64_t most) {
    return std::ranges::all_of(values,
                               [&](cuuint64_t value) { return value >= 1 && value <= most; });
  };
  const bool valid =
      reinterpret_cast<std::uintptr_t>(data) % 16 == 0 &&
      all_within(map->sizes, cuuint64_t{1} << 32) &&
      all_within(map->pitches, (cuuint64_t{1} << 40) - 1) && all_within(map->box, 256) &&
      all_within(map->strides, 8) &&
      std::ranges::all_of(map->pitches, [](cuuint64_t pitch) { return pitch % 16 == 0; }) &&
      box[0] * emulator::element_bytes(*map) == swizzle;
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
