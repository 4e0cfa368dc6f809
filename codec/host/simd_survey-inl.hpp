// The survey of a tile in SIMD. simd.cpp includes this file once for each instruction set.

/// What a tile is taken to hold. The narrower the guess, the less work each value takes.
enum class Guess : std::uint8_t {
  dense,      ///< Nothing zero, negligible or huge.
  rectified,  ///< Some zeros; nothing negative, negligible or huge.
  modest,     ///< Nothing huge.
  anything,
};

/// Follows the extremes of the values that it is shown, as bits.
template <Guess guess>
class Extremes {
 public:
  HWY_INLINE explicit Extremes(float huge)
      : huge_(format::to_bits(huge)),
        least_(hn::Set(du, UINT32_MAX)),
        most_unsigned_(hn::Zero(du)),
        most_signed_(hn::Zero(di)) {}

  /// Returns what the values add to the sums.
  HWY_INLINE FloatVector visit(FloatVector x) {
    const auto size = magnitude_bits(x);
    auto kept = as_ints(x);
    if constexpr (guess == Guess::anything) kept = hn::IfThenElseZero(hn::Lt(size, splat(huge_)), kept);
    most_unsigned_ = hn::Max(most_unsigned_, hn::BitCast(du, kept));
    if constexpr (guess == Guess::rectified) {
      least_ = hn::Min(least_, hn::BitCast(du, hn::Sub(kept, splat(1))));  // Zeros wrap around.
    } else {
      least_ = hn::Min(least_, hn::BitCast(du, size));
      most_signed_ = hn::Max(most_signed_, kept);
    }
    if constexpr (guess <= Guess::rectified) return x;
    return as_floats(hn::IfThenElseZero(hn::Gt(size, splat(format::to_bits(format::negligible) - 1)), kept));
  }

  /// Or GCC would gather a whole tree's values before it compares any, and run out of registers.
  HWY_INLINE void settle() {
#if HWY_ARCH_X86
    asm("" : "+x"(least_.raw), "+x"(most_unsigned_.raw), "+x"(most_signed_.raw));
#endif
  }

  /// Its `nothing_huge` is false as well if the guess was wrong.
  [[nodiscard]] HWY_INLINE Survey survey(float squares) const {
    const std::uint32_t least = hn::GetLane(hn::MinOfLanes(du, least_));
    const std::uint32_t top = hn::GetLane(hn::MaxOfLanes(du, most_unsigned_));
    const auto positive = static_cast<std::uint32_t>(hn::GetLane(hn::MaxOfLanes(di, most_signed_)));
    const std::uint32_t largest =
        guess == Guess::rectified ? top : std::max(positive, top & ~format::sign_bit);
    const bool right = guess == Guess::modest || least >= format::to_bits(format::negligible);
    return {{.squares = squares,
             .largest = format::from_bits(largest),
             .has_zero = guess == Guess::rectified || least == 0,
             .has_negative = top > format::sign_bit},
            guess != Guess::anything && right && largest < huge_};
  }

 private:
  std::uint32_t huge_;
  hn::Vec<decltype(du)> least_, most_unsigned_;
  IntVector most_signed_;
};

struct Sums {
  FloatVector values, squares;
};

/// The tree of sums over `vectors` vectors of pairs, from pair `first` of `rows` on.
template <std::size_t vectors, std::size_t first = 0, Guess guess>
HWY_INLINE Sums sum_pairs(const float* rows, Extremes<guess>& extremes) {
  if constexpr (vectors == 1) {
    constexpr std::size_t half = row_size / 2;
    const float* at = rows + first / half * row_size + first % half;
    const auto a = extremes.visit(hn::LoadU(df, at));
    const auto b = extremes.visit(hn::LoadU(df, at + half));
    extremes.settle();
    return {hn::Add(a, b), hn::Add(hn::Mul(a, a), hn::Mul(b, b))};
  } else {
    const Sums a = sum_pairs<vectors / 2, first>(rows, extremes);
    const Sums b = sum_pairs<vectors / 2, first + vectors / 2 * lanes>(rows, extremes);
    return {add_neighbours<vectors>(a.values, b.values), add_neighbours<vectors>(a.squares, b.squares)};
  }
}

template <Guess guess, bool with_sums>
HWY_NOINLINE Survey survey_as(const float* values, float huge, BlockFloats* block_sums, Upcoming upcoming) {
  constexpr std::size_t stretch = 2 * lanes * lanes;  // Values that come to one vector of sums.
  HWY_ALIGN std::array<float, tile_size / stretch * lanes> sums;
  HWY_ALIGN std::array<float, tile_size / stretch * lanes> squares;
  Extremes<guess> extremes(huge);
  for (std::size_t i = 0; i < tile_size / stretch; ++i) {
#pragma GCC unroll 16
    for (std::size_t row = 0; row < stretch / row_size; ++row) upcoming.fetch_line();
    const Sums found = sum_pairs<lanes>(values + i * stretch, extremes);
    if constexpr (with_sums) hn::Store(found.values, df, &sums[i * lanes]);
    hn::Store(found.squares, df, &squares[i * lanes]);
  }
  if (with_sums && block_sums != nullptr) {
    add_neighbour_vectors(df, sums.data(), sums.size(), block_sums->size());
    std::copy_n(sums.begin(), block_sums->size(), block_sums->begin());
  }
  add_neighbour_vectors(df, squares.data(), squares.size(), lanes);
  std::array<float, lanes> last;
  std::copy_n(squares.begin(), lanes, last.begin());
  return extremes.survey(sum_neighbours(last));
}

/// From a few vectors all over the tile.
HWY_INLINE Guess guess_from_sample(const float* values) {
  auto least = splat(INT32_MAX);
  auto signs = hn::Zero(di);
  // The stride is no power of two, so that it does not keep to one column of an image or a matrix.
  for (std::size_t i = 0; i + lanes <= tile_size; i += 17 * 16) {
    const auto x = hn::LoadU(df, values + i);
    least = hn::Min(least, magnitude_bits(x));
    signs = hn::Or(signs, as_ints(x));
  }
  if (hn::AllTrue(di, hn::Gt(least, splat(format::to_bits(format::negligible))))) return Guess::dense;
  const bool has_zero = !hn::AllFalse(di, hn::Eq(least, hn::Zero(di)));
  return has_zero && hn::AllFalse(di, hn::Lt(signs, hn::Zero(di))) ? Guess::rectified : Guess::modest;
}

inline Survey survey(const float* values, float huge, BlockFloats* block_sums, Upcoming upcoming) {
  using enum Guess;
  const auto attempt = [&]<Guess guess>(std::integral_constant<Guess, guess>) HWY_ATTR {
    return block_sums != nullptr ? survey_as<guess, true>(values, huge, block_sums, upcoming)
                                 : survey_as<guess, false>(values, huge, block_sums, upcoming);
  };
  Survey found;
  const Guess guess = guess_from_sample(values);
  if (guess == dense) found = attempt(std::integral_constant<Guess, dense>{});
  if (guess == rectified) found = attempt(std::integral_constant<Guess, rectified>{});
  if (!found.nothing_huge) found = attempt(std::integral_constant<Guess, modest>{});
  return found.nothing_huge ? found : survey_as<anything, true>(values, huge, block_sums, upcoming);
}

/// The tree of sums over the magnitudes of `vectors` vectors.
template <std::size_t vectors>
HWY_INLINE FloatVector sum_magnitudes(const float* values, IntVector huge) {
  if constexpr (vectors == 1) {
    const auto size = magnitude_bits(hn::LoadU(df, values));
    return as_floats(hn::IfThenElseZero(hn::Lt(size, huge), size));
  } else {
    return add_neighbours<vectors>(sum_magnitudes<vectors / 2>(values, huge),
                                   sum_magnitudes<vectors / 2>(values + vectors / 2 * lanes, huge));
  }
}

inline void sum_runs(const float* values, float huge, TileMagnitudes& magnitudes) {
  HWY_ALIGN std::array<float, tile_size / format::run_size> sums;
  for (std::size_t run = 0; run < sums.size(); run += lanes) {
    hn::Store(sum_magnitudes<format::run_size>(values + run * format::run_size, splat(format::to_bits(huge))),
              df, &sums[run]);
  }
  merge_runs<format::block_runs>(sums, sums, magnitudes);
}
