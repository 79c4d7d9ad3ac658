#include "support/npy.hpp"

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>

#include "gradkern/core/half.hpp"
#include "support/npy_header.hpp"

namespace example {
namespace {

using gradkern::index_t;

double element_at(const char* bytes, const npy_header& header) {
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < header.width; ++i) {
    const std::size_t at = header.byte_order == std::endian::big ? i : header.width - 1 - i;
    bits = bits << 8 | static_cast<unsigned char>(bytes[at]);
  }
  if (header.kind == 'b') return bits != 0 ? 1 : 0;
  if (header.kind == 'u') return static_cast<double>(bits);
  if (header.kind == 'i') {
    const std::size_t spare = 64 - 8 * header.width;
    return static_cast<double>(static_cast<std::int64_t>(bits << spare) >> spare);
  }
  if (header.width == 2) {
    return static_cast<double>(gradkern::float16::from_bits(static_cast<std::uint16_t>(bits)));
  }
  if (header.width == 4) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return std::bit_cast<double>(bits);
}

/// A Fortran-order file holds the transpose, row-major.
template <class T>
gradkern::view<T> transposed(const gradkern::view<T>& array) {
  gradkern::shape axes;
  for (int axis = array.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  return array.permute(axes);
}

/// Drops axes of size 1 from the end, then from the start, where scanners and loaders put one for
/// time or for channels.
gradkern::shape squeezed(const gradkern::shape& sizes, int rank) {
  int first = 0;
  int end = sizes.rank();
  while (end - first > rank && sizes[end - 1] == 1) --end;
  while (end - first > rank && sizes[first] == 1) ++first;
  if (end - first != rank) {
    throw npy_error("its shape is " + to_string(sizes) + ", but must have " + std::to_string(rank) +
                    " axes");
  }
  gradkern::shape kept;
  for (int axis = first; axis < end; ++axis) kept.push_back(sizes[axis]);
  return kept;
}

std::string contents_of(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored))
    throw npy_error("it is a folder");
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw npy_error(std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

}  // namespace

template <std::floating_point T>
gradkern::tensor<T> parse_npy(std::string_view bytes, std::optional<int> rank) {
  const npy_header header = parse_npy_header(bytes);
  gradkern::tensor<T> array(rank ? squeezed(header.sizes, *rank) : header.sizes);
  const gradkern::view<T> columns = transposed<T>(array);
  const char* next = bytes.data() + header.data_offset;
  for (index_t i = 0, count = array.size(); i < count; ++i, next += header.width) {
    T& element = header.fortran_order ? columns.flat(i) : array.data()[i];
    element = static_cast<T>(element_at(next, header));
  }
  return array;
}

template <std::floating_point T>
gradkern::tensor<T> read_npy(const std::filesystem::path& path, std::optional<int> rank) {
  try {
    return parse_npy<T>(contents_of(path), rank);
  } catch (const npy_error& error) {
    throw npy_error("cannot read " + path.string() + ": " + error.what());
  }
}

template gradkern::tensor<float> parse_npy<float>(std::string_view, std::optional<int>);
template gradkern::tensor<double> parse_npy<double>(std::string_view, std::optional<int>);
template gradkern::tensor<float> read_npy<float>(const std::filesystem::path&, std::optional<int>);
template gradkern::tensor<double> read_npy<double>(const std::filesystem::path&,
                                                   std::optional<int>);

}  // namespace example
