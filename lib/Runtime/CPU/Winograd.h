// Winograd's minimal filtering. In one dimension, with a tile d of the input
// and a filter g, the outputs are A'((G g) * (B d)), where ' transposes and *
// multiplies elementwise. The matrices evaluate and interpolate polynomials at
// 0, at pairs of opposite points, and at infinity: one row for each.

#ifndef EPL_LIB_RUNTIME_CPU_WINOGRAD_H
#define EPL_LIB_RUNTIME_CPU_WINOGRAD_H

#include "Simd.h"

#include <array>

namespace epl::runtime::cpu::winograd {

/// The side of an output tile. Larger tiles lose too much to rounding.
inline constexpr int tileSide = 4;

template <int Points, int Columns>
struct Coefficients {
  static constexpr int points = Points;
  static constexpr int columns = Columns;
  float entries[Points][Columns] = {};
};

/// The finite points. Values near 1 and their reciprocals round the least.
template <int Points>
constexpr std::array<double, Points - 1> finitePoints() {
  if constexpr (Points == 6)
    return {0, 0.625, -0.625, 1.5, -1.5};
  else
    return {0, 1, -1, 2, -2, 0.5, -0.5};
}

/// A, or if `interpolates`, G: the powers of each point.
template <int Points, int Columns>
constexpr Coefficients<Points, Columns> powers(bool interpolates) {
  Coefficients<Points, Columns> matrix;
  int row = 0;
  for (double point : finitePoints<Points>()) {
    double value = 1;
    for (double other : finitePoints<Points>())
      if (interpolates && other != point)
        value /= point - other;
    for (float &entry : matrix.entries[row++]) {
      entry = static_cast<float>(value);
      value *= point;
    }
  }
  matrix.entries[row][Columns - 1] = 1;
  return matrix;
}

/// B: each row is the polynomial whose roots are all the other finite points.
template <int Points>
constexpr Coefficients<Points, Points> rootPolynomials() {
  Coefficients<Points, Points> matrix;
  for (int row = 0; row < Points; ++row) {
    std::array<double, Points> product = {1};
    for (int root = 0; root < Points - 1; ++root)
      for (int power = Points - 1; root != row && power >= 0; --power)
        product[power] = (power > 0 ? product[power - 1] : 0) -
                         finitePoints<Points>()[root] * product[power];
    for (int power = 0; power < Points; ++power)
      matrix.entries[row][power] = static_cast<float>(product[power]);
  }
  return matrix;
}

template <int Taps>
struct Matrices {
  static constexpr int points = tileSide + Taps - 1;
  static constexpr auto input = rootPolynomials<points>();
  static constexpr auto filter = powers<points, Taps>(true);
  static constexpr auto output = powers<points, tileSide>(false);
};

/// A sum whose factors are known when compiling, so that zeros cost nothing.
template <typename Vector>
struct Sum {
  EPL_INLINE void add(float factor, Vector term) {
    if (factor == 0)
      return;
    value = started ? value + factor * term : factor * term;
    started = true;
  }

  Vector value{};
  bool started = false;
};

/// out = M in. The rows of opposite points differ in the sign of odd columns.
template <const auto &M, typename Vector, typename Read, typename Write>
EPL_INLINE inline void multiply(Read read, Write write) {
  constexpr int last = M.points - 1;
  Vector in[M.columns];
  Sum<Vector> atZero, atInfinity;
#pragma GCC unroll 8
  for (int column = 0; column < M.columns; ++column) {
    in[column] = read(column);
    atZero.add(M.entries[0][column], in[column]);
    atInfinity.add(M.entries[last][column], in[column]);
  }
  write(0, atZero.value);
  write(last, atInfinity.value);
#pragma GCC unroll 8
  for (int row = 1; row < last; row += 2) {
    Sum<Vector> even, odd;
#pragma GCC unroll 8
    for (int column = 0; column < M.columns; ++column)
      (column % 2 == 0 ? even : odd).add(M.entries[row][column], in[column]);
    write(row, even.value + odd.value);
    write(row + 1, even.value - odd.value);
  }
}

/// out = M' in.
template <const auto &M, typename Vector, typename Read, typename Write>
EPL_INLINE inline void multiplyTransposed(Read read, Write write) {
  constexpr int last = M.points - 1;
  Vector in[M.points];
  in[0] = read(0);
  in[last] = read(last);
#pragma GCC unroll 8
  for (int row = 1; row < last; row += 2) {
    Vector positive = read(row);
    Vector negative = read(row + 1);
    in[row] = positive + negative;
    in[row + 1] = positive - negative;
  }
#pragma GCC unroll 8
  for (int column = 0; column < M.columns; ++column) {
    Sum<Vector> sum;
    sum.add(M.entries[0][column], in[0]);
    sum.add(M.entries[last][column], in[last]);
#pragma GCC unroll 8
    for (int row = 1; row < last; row += 2)
      sum.add(M.entries[row][column], in[row + column % 2]);
    write(column, sum.value);
  }
}

/// Computes M X M' for a vector of channels. `source(i)` is the address of the
/// i-th element of the square X; the results go `stride` apart.
template <const auto &M, int Lanes, typename Source>
EPL_INLINE inline void toPoints(Source source, float *target, int64_t stride) {
  using Vector = Floats<Lanes>;
  Vector half[M.points][M.columns];
  for (int x = 0; x < M.columns; ++x)
    multiply<M, Vector>(
        [&](int y)
            EPL_INLINE { return load<Lanes>(source(y * M.columns + x)); },
        [&](int y, Vector value) EPL_INLINE { half[y][x] = value; });
  for (int y = 0; y < M.points; ++y, target += M.points * stride)
    multiply<M, Vector>([&](int x) EPL_INLINE { return half[y][x]; },
                        [&](int x, Vector value)
                            EPL_INLINE { store(target + x * stride, value); });
}

/// Computes M' X M, the other way.
template <const auto &M, int Lanes, typename Target>
EPL_INLINE inline void fromPoints(const float *source, int64_t stride,
                                  Target target) {
  using Vector = Floats<Lanes>;
  Vector half[M.points][M.columns];
  for (int y = 0; y < M.points; ++y, source += M.points * stride)
    multiplyTransposed<M, Vector>(
        [&](int x) EPL_INLINE { return load<Lanes>(source + x * stride); },
        [&](int x, Vector value) EPL_INLINE { half[y][x] = value; });
  for (int x = 0; x < M.columns; ++x)
    multiplyTransposed<M, Vector>([&](int y) EPL_INLINE { return half[y][x]; },
                                  [&](int y, Vector value) EPL_INLINE {
                                    store(target(y * M.columns + x), value);
                                  });
}

} // namespace epl::runtime::cpu::winograd

#endif // EPL_LIB_RUNTIME_CPU_WINOGRAD_H
