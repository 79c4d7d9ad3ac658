// Elements in kernels: conversion by the GPU's own instructions, and wide loads and stores.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "gradkern/core/dtype.hpp"
#include "gradkern/core/host_device.hpp"
#include "gradkern/cuda/ptx.cuh"

namespace gradkern::detail::gpu {

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

// Converts an element to its accumulator type. These are overloads, since a template would lose to
// the host's `widen`, which argument-dependent lookup finds.
__device__ __forceinline__ float widen(bfloat16 value) {
  return bit_cast<float>(unsigned{bit_cast<std::uint16_t>(value)} << 16);
}
__device__ __forceinline__ float widen(float16 value) {
  return unpack_f16(bit_cast<std::uint16_t>(value));
}
__device__ __forceinline__ float widen(float value) {
  return value;
}
__device__ __forceinline__ double widen(double value) {
  return value;
}

/// Rounds an accumulator to the nearest element, with ties to even.
template <class T>
__device__ __forceinline__ T narrow(accumulator_t<T> value) {
  if constexpr (std::is_same_v<T, bfloat16>) {
    return bit_cast<T>(static_cast<std::uint16_t>(pack_bf16(value, 0)));
  } else if constexpr (std::is_same_v<T, float16>) {
    return bit_cast<T>(static_cast<std::uint16_t>(pack_f16(value, 0)));
  } else {
    return value;
  }
}

/// How many elements fit the widest load or store, which has 16 bytes.
template <class T>
inline constexpr int packet_size = 16 / sizeof(T);

/// Neighbouring elements, aligned so that one vector instruction loads or stores them.
template <class T, int Count = packet_size<T>>
struct alignas(Count * sizeof(T)) packet {
  T values[Count];

  GRADKERN_HOST_DEVICE T& operator[](int i) { return values[i]; }
  GRADKERN_HOST_DEVICE const T& operator[](int i) const { return values[i]; }

  __device__ __forceinline__ packet& operator+=(const packet& other) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] += other.values[i];
    return *this;
  }
};

// Both need `cell` to be aligned to the whole packet.
template <int Count, class T>
__device__ __forceinline__ packet<T, Count> load_packet(const T* cell) {
  return *reinterpret_cast<const packet<T, Count>*>(cell);
}
template <class T, int Count>
__device__ __forceinline__ void store_packet(T* cell, const packet<T, Count>& values) {
  *reinterpret_cast<packet<T, Count>*>(cell) = values;
}

/// Whether a packet of `count` elements may start at `cell`.
template <class T>
GRADKERN_HOST_DEVICE bool is_aligned(const T* cell, int count = packet_size<T>) {
  return reinterpret_cast<std::uintptr_t>(cell) % (static_cast<unsigned>(count) * sizeof(T)) == 0;
}

}  // namespace gradkern::detail::gpu
