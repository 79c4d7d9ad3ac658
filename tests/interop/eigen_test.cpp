#include "gradkern/interop/eigen.hpp"

#include <unsupported/Eigen/CXX11/Tensor>
#include <utility>

#include "gradkern/softmax.hpp"
#include "support/refusal.hpp"

namespace {

using Eigen::MatrixXf;
using cube = Eigen::Tensor<float, 3>;
using fixed_cube = Eigen::TensorFixedSize<float, Eigen::Sizes<2, 3, 4>>;
struct derived_matrix : MatrixXf {};

template <class E>
concept viewable = requires {
  gk::as_view(std::declval<E>());
};

template <class E, class T>
concept gives = std::same_as<decltype(gk::as_view(std::declval<E>())), gk::view<T>>;

// Constness is kept.
static_assert(gives<MatrixXf&, float> && gives<const MatrixXf&, const float>);
static_assert(gives<Eigen::Map<MatrixXf>, float> && gives<Eigen::Map<const MatrixXf>, const float>);
static_assert(gives<Eigen::Block<MatrixXf>, float>);
static_assert(gives<Eigen::Block<const MatrixXf>, const float>);
static_assert(gives<Eigen::Transpose<const MatrixXf>, const float>);
static_assert(gives<Eigen::ArrayWrapper<const MatrixXf>, const float>);
static_assert(gives<Eigen::Diagonal<const MatrixXf>, const float>);
static_assert(gives<Eigen::Ref<MatrixXf>, float> &&
              gives<Eigen::Ref<const MatrixXf>&, const float>);
static_assert(gives<cube&, float> && gives<const cube&, const float>);
static_assert(gives<Eigen::TensorMap<cube>, float>);
static_assert(gives<Eigen::TensorMap<const cube>, const float>);
static_assert(gives<Eigen::TensorMap<Eigen::Tensor<const float, 3>>, const float>);

// A temporary that owns its elements is refused, and so is what does not lie in memory.
static_assert(!viewable<MatrixXf> && !viewable<const MatrixXf> && !viewable<Eigen::Array3d>);
static_assert(!viewable<derived_matrix> && viewable<derived_matrix&>);
static_assert(!viewable<Eigen::Ref<const MatrixXf>>);
static_assert(!viewable<cube> && !viewable<const cube> && !viewable<fixed_cube>);
static_assert(!viewable<decltype(MatrixXf() + MatrixXf())>);
static_assert(!viewable<decltype((MatrixXf() + MatrixXf()).transpose())>);
static_assert(!viewable<decltype((MatrixXf() * MatrixXf()).row(0))>);
static_assert(!viewable<decltype(cube().chip(0, 0))> && !viewable<Eigen::TensorRef<cube>&>);
static_assert(!viewable<Eigen::Tensor<float, 9>&>);

template <class Matrix>
bool names_the_same_elements(Matrix&& m) {
  const gk::view v = gk::as_view(m);
  constexpr bool is_vector = std::remove_reference_t<Matrix>::IsVectorAtCompileTime;
  bool same = v.sizes() == (is_vector ? gk::shape{m.size()} : gk::shape{m.rows(), m.cols()});
  for (gk::index_t i = 0; same && i < m.size(); ++i) {
    same = &v.flat(i) == &m.coeffRef(i / m.cols(), i % m.cols());
  }
  return same;
}

}  // namespace

TEMPLATE_TEST_CASE_SIG("eigen: a view names the elements that a matrix does", "",
                       ((int Order), Order), Eigen::ColMajor, Eigen::RowMajor) {
  using matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Order>;
  using strides = Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>;
  matrix m(5, 7);
  CHECK(names_the_same_elements(m));
  CHECK(names_the_same_elements(m.block(1, 2, 3, 4)));
  CHECK(names_the_same_elements(m.block(1, 2, 1, 4)));
  CHECK(names_the_same_elements(m.row(2)));
  CHECK(names_the_same_elements(m.col(3).tail(2)));
  CHECK(names_the_same_elements(m.diagonal()));
  CHECK(names_the_same_elements(m.transpose()));
  CHECK(names_the_same_elements(m.array()));
  CHECK(names_the_same_elements(m.template reshaped<Order>(7, 5)));
  CHECK(names_the_same_elements(Eigen::Ref<matrix>(m.middleCols(1, 2))));
  CHECK(names_the_same_elements(Eigen::Map<matrix, 0, strides>(m.data(), 2, 3, strides(9, 2))));
  CHECK(gk::as_view(m.topRows(0)).sizes() == gk::shape{0, 7});
}

TEMPLATE_TEST_CASE_SIG("eigen: a view names the elements that a tensor does", "",
                       ((int Order), Order), Eigen::ColMajor, Eigen::RowMajor) {
  const auto check = [](auto& tensor) {
    const gk::view v = gk::as_view(tensor);
    REQUIRE(v.sizes() == gk::shape{2, 3, 4});
    for (gk::index_t i = 0; i < 24; ++i) CHECK(&v.flat(i) == &tensor(i / 12, i / 4 % 3, i % 4));
  };
  Eigen::Tensor<float, 3, Order> owner(2, 3, 4);
  Eigen::TensorMap<decltype(owner)> map(owner.data(), 2, 3, 4);
  Eigen::TensorFixedSize<float, Eigen::Sizes<2, 3, 4>, Order> fixed;
  check(owner);
  check(map);
  check(fixed);
  Eigen::Tensor<float, 0, Order> scalar;
  CHECK(&gk::as_view(scalar)() == &scalar());
}

TEST_CASE("eigen: a call reads and writes through the views") {
  const Eigen::Matrix2d x{{0, std::log(3.0)}, {5, 5}};
  Eigen::MatrixXd y = Eigen::MatrixXd::Zero(3, 3);
  gk::softmax(gk::reference{}, gk::as_view(x), gk::as_view(y.bottomRightCorner(2, 2)));
  CHECK(y.isApprox(Eigen::Matrix3d{{0, 0, 0}, {0, 0.25, 0.75}, {0, 0.5, 0.5}}));
}
