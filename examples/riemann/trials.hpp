// Labelled covariances, split for training and testing within each subject.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "riemann/common.hpp"

namespace riemann {

/// The paths of .npy files with one entry per trial.
struct trial_files {
  std::string covariances;  ///< [trials, n, n]
  std::string labels;
  std::string split;     ///< 0 trains and 1 tests
  std::string subjects;  ///< if empty, all trials are of one subject
  double scale = 1;      ///< multiplies the covariances
};

/// What a classifier sees of one subject.
struct task {
  tensor train;                 ///< [trials, n, n]
  std::vector<index_t> labels;  ///< of `train`, from 0 to `classes` - 1
  index_t classes = 0;
  tensor test;
};

/// Trains on a task, and returns a score for each test trial and class. The highest wins.
using classifier = std::function<tensor(const task&)>;

/// Prints each subject's accuracy and the total. Returns the labels that were predicted for the
/// test trials, in the files' order.
std::vector<double> evaluate(const trial_files& files, const classifier& classify);

/// Throws unless `predictions` are those in the .npy file at `path`.
void expect_predictions(const std::vector<double>& predictions, const std::string& path);

}  // namespace riemann
