#include "support/npy.hpp"

#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace {

using namespace std::string_literals;

/// A file laid out as `numpy.save` does it.
std::string file_of(std::string header, const std::string& data, char version = 1) {
  const std::size_t start = version == 1 ? 10 : 12;
  header += std::string(63 - (start + header.size()) % 64, ' ') + '\n';
  std::string bytes = "\x93NUMPY"s + version + '\0';
  for (std::size_t shift = 0; bytes.size() < start; shift += 8) {
    bytes += static_cast<char>(header.size() >> shift);
  }
  return bytes + header + data;
}

std::string header_of(const std::string& dtype, const std::string& shape, bool fortran = false) {
  return "{'descr': '" + dtype + "', 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }";
}

std::vector<double> values_in(const std::string& file) {
  const gk::tensor<double> array = example::parse_npy<double>(file);
  return {array.begin(), array.end()};
}

template <class Read>
void check_rejected(Read read, const std::string& phrase) {
  std::string what = "(nothing was thrown)";
  try {
    read();
  } catch (const example::npy_error& error) {
    what = error.what();
  }
  INFO("expected \"" << phrase << "\" in: " << what);
  CHECK(what.find(phrase) != std::string::npos);
}

void check_file_rejected(const std::string& file, const std::string& phrase) {
  check_rejected([&] { values_in(file); }, phrase);
}

}  // namespace

TEST_CASE("npy: every real dtype is read, in either byte order") {
  struct sample {
    std::string type;
    std::string big_endian;
    double value;
  };
  const std::vector<sample> samples{
      {"b1", "\x01", 1},
      {"i1", "\xfe", -2},
      {"u1", "\xfe", 254},
      {"i2", "\xfe\xd4", -300},
      {"u2", "\xfe\xd4", 65236},
      {"i4", "\xff\xfe\xee\x90", -70000},
      {"u4", "\xff\xfe\xee\x90", 4294897296},
      {"i8", "\xff\xff\xff\x00\x00\x00\x00\x01"s, 1 - 0x1p40},
      {"u8", "\x80\x00\x00\x00\x00\x00\x08\x00"s, 0x1p63 + 2048},
      {"f2", "\xc1\x00"s, -2.5},
      {"f2", "\x7b\xff", 65504},
      {"f2", "\x00\x03"s, 0x3p-24},
      {"f2", "\xfc\x00"s, -test::inf},
      {"f4", "\x3d\xcc\xcc\xcd", 0.1F},
      {"f8", "\x3f\xb9\x99\x99\x99\x99\x99\x9a", 0.1},
  };
  for (const sample& s : samples) {
    INFO(s.type);
    const std::string little(s.big_endian.rbegin(), s.big_endian.rend());
    const std::vector<double> expected{s.value, s.value};
    CHECK(values_in(file_of(header_of(">" + s.type, "(2,)"), s.big_endian + s.big_endian)) ==
          expected);
    CHECK(values_in(file_of(header_of("<" + s.type, "(2,)"), little + little)) == expected);
  }
  CHECK(std::isnan(values_in(file_of(header_of(">f2", "()"), "\x7e\x01")).at(0)));
}

TEST_CASE("npy: Fortran order comes out row-major") {
  const std::string file =
      file_of(header_of("|u1", "(2, 3, 2)", true), "\0\6\2\10\4\12\1\7\3\11\5\13"s);
  CHECK(example::parse_npy<float>(file).sizes() == gk::shape{2, 3, 2});
  CHECK(values_in(file) == std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
}

TEST_CASE("npy: all three versions are read, with headers as long as each allows") {
  const std::string header = header_of("|u1", "(1,)");
  CHECK(values_in(file_of(header + std::string(40000, ' '), "\7", 1)).at(0) == 7);
  CHECK(values_in(file_of(header + std::string(70000, ' '), "\7", 2)).at(0) == 7);
  CHECK(values_in(file_of(header, "\7", 3)).at(0) == 7);
}

TEST_CASE("npy: scalars, empty arrays and other writers' headers are read") {
  CHECK(example::parse_npy<float>(file_of(header_of("|u1", "()"), "\7")).rank() == 0);
  CHECK(example::parse_npy<float>(file_of(header_of("<f8", "(0, 3)"), "")).sizes() ==
        gk::shape{0, 3});
  const std::string header = R"({"shape":(1L,2L),"fortran_order":False,"descr":"u1"})";
  CHECK(values_in(file_of(header, "\3\4")) == std::vector<double>{3, 4});
}

TEST_CASE("npy: a file cut at any byte is refused") {
  const std::string file = file_of(header_of("<i2", "(3,)"), "abcdef", 2);
  check_file_rejected("", "empty");
  for (std::size_t length = 1; length < file.size(); ++length) {
    check_file_rejected(file.substr(0, length), length < 6 ? "not a .npy" : "truncated");
  }
  check_file_rejected(file.substr(0, file.size() - 1), "needs 6 bytes of data, but it has 5");
}

TEST_CASE("npy: what is not an array of real numbers is refused by name") {
  check_file_rejected(file_of(header_of("|O", "(1,)"), "pickle"), "Python objects");
  check_file_rejected(file_of(header_of("<c8", "(0,)"), ""), "complex");
  check_file_rejected(file_of(header_of("<U3", "(0,)"), ""), "strings");
  check_file_rejected(file_of(header_of("<M8[ns]", "(0,)"), ""), "dates");
  check_file_rejected(file_of(header_of("<f16", "(0,)"), ""), "long doubles");
  check_file_rejected(file_of(header_of("", "(0,)"), ""), "unknown type");
  check_file_rejected(file_of("{'descr': [('a', '<f4')], 'shape': (0,)}", ""), "named fields");
  check_file_rejected(file_of(header_of("<V2", "(0,)"), ""), "bfloat16");
  check_file_rejected("\x80\x04\x95", "pickle");
  check_file_rejected("PK\3\4", ".npz");
  check_file_rejected("\x1f\x8b\x08", "gzipped");
  check_file_rejected("1,2,3\n4,5,6\n", "numpy.save");
}

TEST_CASE("npy: a broken header is refused before anything is allocated") {
  const auto with_shape = [](const char* shape) { return file_of(header_of("<f8", shape), ""); };
  check_file_rejected(with_shape("(1000000, 1000000)"), "truncated");
  check_file_rejected(with_shape("(4294967296, 4294967296)"), "too large");
  check_file_rejected(with_shape("(0, 4294967296, 4294967296)"), "too large");
  check_file_rejected(with_shape("(99999999999999999999,)"), "expected a size");
  check_file_rejected(with_shape("(-1,)"), "expected a size");
  check_file_rejected(with_shape("(1 2)"), "expected )");
  check_file_rejected(with_shape("(1, 1, 1, 1, 1, 1, 1, 1, 1)"), "more than 8 axes");
  check_file_rejected(file_of("{'descr': '<f4', 'shape': ()}", "abcd"), "lacks the key 'fortran");
  check_file_rejected(file_of("{'shape': (), 'shape': ()}", ""), "repeated key 'shape'");
  check_file_rejected(file_of("{'fortran_order': 0}", ""), "True or False");
  check_file_rejected(file_of("{'descr", ""), "the end of a string");
  check_file_rejected(file_of(header_of("|u1", "()"), "a", 4), "version 4");
}

TEST_CASE("npy: a file that was copied as text is refused") {
  std::string file = file_of(header_of("|u1", "(2,)"), "ab");
  check_file_rejected(file.insert(file.size() - 3, "\r"), "binary mode");
}

TEST_CASE("npy: a message holds none of the file's control bytes") {
  check_file_rejected(file_of(header_of("\x1b[2J", "()"), ""), "'?[2J'");
  check_file_rejected(file_of("{'a\0\xff': 0}"s, ""),
                      "key 'a?"
                      "?'");
}

TEST_CASE("npy: a file that NumPy wrote is read, and errors name the path") {
  const std::string path = GRADKERN_DATA_DIR "/head_mri.npy";
  const gk::tensor<float> scan = example::read_npy<float>(path, 3);
  CHECK(scan.sizes() == gk::shape{91, 109, 91});
  CHECK(scan(30, 60, 40) == 103);
  CHECK(std::accumulate(scan.begin(), scan.end(), 0.0) == 39655942);

  check_rejected([&] { example::read_npy<float>(path, 2); },
                 "head_mri.npy: its shape is [91, 109, 91], but must have 2 axes");
  check_rejected([&] { example::read_npy<float>(path + ".absent"); }, "absent: No such file");
  check_rejected([&] { example::read_npy<float>(GRADKERN_DATA_DIR); }, "folder");
}
