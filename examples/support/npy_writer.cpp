#include "support/npy_writer.hpp"

#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <string>

#include "support/npy.hpp"

namespace example {
namespace {

/// All that comes before the data, in version 1 of the format. `type` is as in "f4".
std::string preamble(const char* type, const gradkern::shape& sizes) {
  const std::string magic("\x93NUMPY\1\0", 8);
  std::string header = std::endian::native == std::endian::little ? "{'descr': '<" : "{'descr': '>";
  header.append(type).append("', 'fortran_order': False, 'shape': (");
  for (const gradkern::index_t size : sizes) header.append(std::to_string(size)).append(",");
  header.append(")}");
  // Two bytes give the header's length, and a newline ends it. The data start at a multiple of 64.
  header.append(63 - (magic.size() + 2 + header.size()) % 64, ' ').append("\n");
  return magic + static_cast<char>(header.size() % 256) + static_cast<char>(header.size() / 256) +
         header;
}

template <class T>
void write_array(const std::filesystem::path& path, const char* type,
                 const gradkern::view<const T>& array) {
  gradkern::tensor<T> rows(array.sizes());
  gradkern::copy(array, rows);
  std::ofstream file(path, std::ios::binary);
  file << preamble(type, array.sizes());
  file.write(reinterpret_cast<const char*>(rows.data()), rows.size() * std::streamsize{sizeof(T)});
  file.close();
  if (!file) throw npy_error("cannot write " + path.string() + ": " + std::strerror(errno));
}

}  // namespace

void write_npy(const std::filesystem::path& path, const gradkern::view<const float>& array) {
  write_array(path, "f4", array);
}

void write_npy(const std::filesystem::path& path,
               const gradkern::view<const std::uint16_t>& array) {
  write_array(path, "u2", array);
}

}  // namespace example
