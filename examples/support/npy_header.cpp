#include "support/npy_header.hpp"

#include <algorithm>
#include <charconv>
#include <set>
#include <string>

#include "support/npy.hpp"

namespace example {
namespace {

using gradkern::index_t;

/// A reason may quote the file, whose bytes must not reach a terminal as they are.
[[noreturn]] void reject(std::string reason) {
  const auto unprintable = [](char c) { return c < ' ' || c > '~'; };
  std::replace_if(reason.begin(), reason.end(), unprintable, '?');
  throw npy_error(reason);
}

/// Walks the Python literal that a header is: a dict of strings, booleans and tuples of integers.
class literal_reader {
 public:
  explicit literal_reader(std::string_view text) : rest_(text) {}

  bool skip(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!skip(token)) malformed(token);
  }

  std::string string() {
    const char quote = skip("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) malformed("the end of a string");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (skip("True")) return true;
    if (!skip("False")) malformed("True or False");
    return false;
  }

  /// Calls `item()` for each entry of a list, which may end in a comma.
  template <class Item>
  void list(std::string_view open, std::string_view close, Item item) {
    expect(open);
    while (!skip(close)) {
      item();
      if (!skip(",")) return expect(close);
    }
  }

  index_t size() {
    skip("");
    index_t value = 0;
    const auto read = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (read.ec != std::errc{} || value < 0) malformed("a size from 0 to 2^63");
    rest_.remove_prefix(static_cast<std::size_t>(read.ptr - rest_.data()));
    skip("L");  // Python 2 wrote its long integers so
    return value;
  }

 private:
  [[noreturn]] void malformed(std::string_view expected) const {
    reject("its header is malformed: expected " + std::string(expected) + " before \"" +
           std::string(rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 20))) + "\"");
  }

  std::string_view rest_;
};

/// What a dtype that we do not read holds, from the letter of its kind.
const char* contents_of(char kind) {
  switch (kind) {
    case 'O':
      return "Python objects";
    case 'c':
      return "complex numbers";
    case 'S':
    case 'U':
      return "strings";
    case 'M':
    case 'm':
      return "dates or times";
    case 'V':
      return "raw bytes, which is how NumPy saves bfloat16";
    case 'f':
      return "long doubles, whose format depends on the machine";
    default:
      return "elements of an unknown type";
  }
}

void read_dtype(literal_reader& reader, npy_header& header) {
  if (reader.skip("[")) reject("it holds records with named fields; save one field as an array");
  const std::string dtype = reader.string();
  std::string_view type = dtype;
  if (type.starts_with('<')) header.byte_order = std::endian::little;
  if (type.starts_with('>')) header.byte_order = std::endian::big;
  if (type.find_first_of("<>|=") == 0) type.remove_prefix(1);

  const std::set<std::string_view> known{"b1", "i1", "i2", "i4", "i8", "u1",
                                         "u2", "u4", "u8", "f2", "f4", "f8"};
  if (!known.contains(type)) {
    reject("its dtype '" + dtype + "' holds " + contents_of(type.empty() ? '?' : type[0]) +
           "; save real numbers, as with array.astype('float64')");
  }
  header.kind = type[0];
  header.width = static_cast<std::size_t>(type[1] - '0');
}

void read_shape(literal_reader& reader, npy_header& header) {
  header.sizes = {};
  reader.list("(", ")", [&] {
    if (header.sizes.rank() == gradkern::max_rank) reject("its array has more than 8 axes");
    header.sizes.push_back(reader.size());
  });
}

npy_header parse_dictionary(std::string_view text) {
  npy_header header;
  literal_reader reader(text);
  std::set<std::string> missing{"descr", "fortran_order", "shape"};
  reader.list("{", "}", [&] {
    const std::string key = reader.string();
    if (missing.erase(key) == 0) reject("its header has an unknown or repeated key '" + key + "'");
    reader.expect(":");
    if (key == "descr") read_dtype(reader, header);
    if (key == "fortran_order") header.fortran_order = reader.boolean();
    if (key == "shape") read_shape(reader, header);
  });
  if (!missing.empty()) reject("its header lacks the key '" + *missing.begin() + "'");
  return header;
}

void check_signature(std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return;
  if (bytes.empty()) reject("it is empty");
  if (bytes.starts_with("PK")) {
    reject("it is a zip archive, such as a .npz; save one of its arrays with numpy.save");
  }
  if (bytes.starts_with('\x80')) {
    reject("it looks like a pickle; load it in Python and write it with numpy.save");
  }
  if (bytes.starts_with("\x1f\x8b")) {
    reject("it is gzipped, as a .nii.gz is; load it in Python and write it with numpy.save");
  }
  reject("it is not a .npy file, which begins with \\x93NUMPY; write one with numpy.save");
}

/// Before anything is allocated, so that a header cannot ask for more memory than its file fills.
void check_data_length(const npy_header& header, std::size_t file_length) {
  constexpr index_t limit = index_t{1} << 56;
  index_t product = 1;
  for (const index_t size : header.sizes) {
    if (size > limit / product) reject("its shape " + to_string(header.sizes) + " is too large");
    product *= std::max<index_t>(size, 1);
  }
  const std::size_t needed = static_cast<std::size_t>(header.sizes.count()) * header.width;
  const std::size_t held = file_length - header.data_offset;
  if (held < needed) {
    reject("it is truncated: the shape " + to_string(header.sizes) + " needs " +
           std::to_string(needed) + " bytes of data, but it has " + std::to_string(held));
  }
}

}  // namespace

npy_header parse_npy_header(std::string_view bytes) {
  check_signature(bytes);
  const auto byte_at = [&](std::size_t at) -> std::size_t {
    if (at >= bytes.size()) reject("it is truncated inside its header");
    return static_cast<unsigned char>(bytes[at]);
  };
  const std::size_t version = byte_at(6);
  if (version < 1 || version > 3) {
    reject("it has format version " + std::to_string(version) + ", but only 1 to 3 are known");
  }
  const std::size_t start = version == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = start - 1; at >= 8; --at) length = length << 8 | byte_at(at);
  byte_at(start + length - 1);

  npy_header header = parse_dictionary(bytes.substr(start, length));
  header.data_offset = start + length;
  // A copy in text mode shifts the data, which would then read as other numbers.
  if (bytes.substr(header.data_offset - 1).starts_with("\r\n")) {
    reject("its line ends were converted, which spoils its data; copy it again in binary mode");
  }
  check_data_length(header, bytes.size());
  return header;
}

}  // namespace example
