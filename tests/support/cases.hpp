// Reads tests/cases: small inputs of the kinds that break other libraries, with the right values.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "support/tensors.hpp"

namespace test {

using json = nlohmann::json;

/// The cases of `file` whose "op" is one of `ops`, or all of them. Throws if there is none.
std::vector<json> load_cases(const std::string& file, std::initializer_list<const char*> ops = {});

/// A number, or a string such as "-inf" or "NaN".
double number_of(const json& value);

/// A "shape" with its "data" or "fill", or nested lists.
gk::tensor<double> tensor_of(const json& value);

}  // namespace test
