#include "tests/cudnn/simulated/kernels.hpp"

#include <algorithm>
#include <cmath>

#include "tests/cuda/simulator/blocks.hpp"
#include "tests/cudnn/simulated/driver.hpp"

namespace comet::simulated {
namespace {

using simulator::Access;

float* checked(const Arguments& given, std::size_t index, std::size_t count, Access access = Access::read) {
  simulator::check_global(given.pointers[index], count * sizeof(float), alignof(float), access);
  return static_cast<float*>(const_cast<void*>(given.pointers[index]));
}

/// The pointers are x, w and y, and the one at `Written` is computed, or added to if the number is 1. The
/// image keeps its size.
template <std::size_t Written>
void convolve(const Arguments& given) {
  const Shape& in = given.x;
  const Shape& filter = given.w;
  const std::array counts{in.count(), filter.count(), in.area() * in.n * filter.n};
  std::array<float*, 3> all{};
  for (std::size_t index = 0; index < 3; ++index)
    all[index] = checked(given, index, counts[index], index == Written ? Access::write : Access::read);
  if (given.number == 0) std::fill_n(all[Written], counts[Written], 0.0F);
  for (int sample = 0; sample < in.n; ++sample) {
    for (int tap = 0; tap < static_cast<int>(filter.count()); ++tap) {
      const int right = tap % filter.w - filter.w / 2;
      const int down = tap / filter.w % filter.h - filter.h / 2;
      const int pair = tap / (filter.w * filter.h);
      float* x = all[0] + (sample * in.c + pair % in.c) * in.area();
      float* y = all[2] + (sample * filter.n + pair / in.c) * in.area();
      const int first = std::max(0, -right);
      const int end = in.w - std::max(0, right);
      const float weight = all[1][tap];
      float sum = 0;
      for (int row = std::max(0, -down); row < in.h - std::max(0, down); ++row) {
        float* __restrict from = x + (row + down) * in.w;
        float* __restrict to = y + row * in.w;
        for (int column = first; column < end; ++column) {
          if constexpr (Written == 0) from[column + right] += weight * to[column];
          if constexpr (Written == 1) sum += from[column + right] * to[column];
          if constexpr (Written == 2) to[column] += weight * from[column + right];
        }
      }
      if constexpr (Written == 1) all[1][tap] += sum;
    }
  }
}

template <class Body>
void each_of_channel(const Shape& shape, int channel, Body body) {
  for (int sample = 0; sample < shape.n; ++sample) {
    for (std::size_t index = 0; index < shape.area(); ++index)
      body((sample * shape.c + channel) * shape.area() + index);
  }
}

void normalise(const Arguments& given) {
  const Shape& shape = given.x;
  const float* x = checked(given, 0, shape.count());
  float* y = checked(given, 1, shape.count(), Access::write);
  const float* scale = checked(given, 2, shape.c);
  const float* shift = checked(given, 3, shape.c);
  float* mean = checked(given, 4, shape.c, Access::write);
  float* inverse = checked(given, 5, shape.c, Access::write);
  const auto count = static_cast<double>(shape.area() * shape.n);
  for (int c = 0; c < shape.c; ++c) {
    double sum = 0;
    double squares = 0;
    each_of_channel(shape, c, [&](std::size_t i) { sum += x[i], squares += double{x[i]} * x[i]; });
    mean[c] = static_cast<float>(sum / count);
    inverse[c] =
        static_cast<float>(1 / std::sqrt(squares / count - sum * sum / (count * count) + given.number));
    each_of_channel(shape, c,
                    [&](std::size_t i) { y[i] = (x[i] - mean[c]) * inverse[c] * scale[c] + shift[c]; });
  }
}

/// It adds to the parameters' gradients if the number is 1.
void normalise_backward(const Arguments& given) {
  const Shape& shape = given.x;
  const float* x = checked(given, 0, shape.count());
  const float* dy = checked(given, 1, shape.count());
  float* dx = checked(given, 2, shape.count(), Access::write);
  const float* scale = checked(given, 3, shape.c);
  float* d_scale = checked(given, 4, shape.c, Access::write);
  float* d_shift = checked(given, 5, shape.c, Access::write);
  const float* mean = checked(given, 6, shape.c);
  const float* inverse = checked(given, 7, shape.c);
  const auto count = static_cast<float>(shape.area() * shape.n);
  for (int c = 0; c < shape.c; ++c) {
    const auto normal = [&](std::size_t i) { return (x[i] - mean[c]) * inverse[c]; };
    float along = 0;
    float sum = 0;
    each_of_channel(shape, c, [&](std::size_t i) { along += dy[i] * normal(i), sum += dy[i]; });
    each_of_channel(shape, c, [&](std::size_t i) {
      dx[i] = scale[c] * inverse[c] * (dy[i] - (sum + normal(i) * along) / count);
    });
    d_scale[c] = along + (given.number == 0 ? 0 : d_scale[c]);
    d_shift[c] = sum + (given.number == 0 ? 0 : d_shift[c]);
  }
}

/// ReLU, forward and backward.
float gate(float sign, float value) { return sign > 0 ? value : 0; }
float squash(float x, float /*same*/) { return std::tanh(x); }
float squash_backward(float y, float dy) { return dy * (1 - y * y); }

template <float (*Function)(float, float)>
void each_pair(const Arguments& given) {
  const std::size_t count = given.x.count();
  const float* first = checked(given, 0, count);
  const float* second = checked(given, 1, count);
  float* to = checked(given, 2, count, Access::write);
  for (std::size_t i = 0; i < count; ++i) to[i] = Function(first[i], second[i]);
}

/// Averages each whole image.
template <bool Backward>
void pool(const Arguments& given) {
  const std::size_t area = given.x.area();
  const std::size_t count = given.x.count();
  float* wide = checked(given, 0, count, Backward ? Access::write : Access::read);
  float* narrow = checked(given, 1, count / area, Backward ? Access::read : Access::write);
  if (!Backward) std::fill_n(narrow, count / area, 0.0F);
  for (std::size_t i = 0; i < count; ++i) {
    if (Backward) wide[i] = narrow[i / area] / static_cast<float>(area);
    if (!Backward) narrow[i / area] += wide[i] / static_cast<float>(area);
  }
}

void add(const Arguments& given) {
  const std::size_t count = given.x.count();
  const float* from = checked(given, 0, count);
  float* to = checked(given, 1, count, Access::write);
  for (std::size_t i = 0; i < count; ++i) to[i] += static_cast<float>(given.number) * from[i];
}

/// Column-major matrices. The shape holds m, n and k.
void multiply(const Arguments& given) {
  const std::size_t m = given.x.n;
  const std::size_t n = given.x.c;
  const std::size_t k = given.x.h;
  const float* a = checked(given, 0, m * k);
  const float* b = checked(given, 1, k * n);
  float* c = checked(given, 2, m * n, Access::write);
  for (std::size_t i = 0; i < m * n; ++i) {
    c[i] = 0;
    for (std::size_t j = 0; j < k; ++j) c[i] += a[j * m + i % m] * b[i / m * k + j];
  }
}

template <void (*Body)(const Arguments&)>
bool enter(const char* name) {
  const auto run = [](const void* given) { Body(*static_cast<const Arguments*>(given)); };
  return simulator::add_kernel(name, {run, {sizeof(Arguments)}, true});
}

[[maybe_unused]] const bool entered =
    enter<convolve<2>>("convolve") && enter<convolve<0>>("convolve_data") &&
    enter<convolve<1>>("convolve_filter") && enter<normalise>("normalise") &&
    enter<normalise_backward>("normalise_backward") && enter<each_pair<gate>>("gate") &&
    enter<each_pair<squash>>("tanh") && enter<each_pair<squash_backward>>("tanh_backward") &&
    enter<pool<false>>("pool") && enter<pool<true>>("pool_backward") && enter<add>("add") &&
    enter<multiply>("multiply");

}  // namespace

extern "C" int simulated_launch(const char* kernel, CUstream_st* stream, Arguments arguments,
                                void* launcher) {
  enter_context();
  alignas(8) static const char image = 0;
  static void* const usual = driver_symbol("cuLaunchKernel");
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  if (const int status = DRIVER(cuModuleLoadData)(&module, &image)) return status;
  if (const int status = DRIVER(cuModuleGetFunction)(&function, module, kernel)) return status;
  void* list = &arguments;
  return reinterpret_cast<decltype(&cuLaunchKernel)>(launcher != nullptr ? launcher : usual)(
      function, 1, 1, 1, 32, 1, 1, 0, stream, &list, nullptr);
}

}  // namespace comet::simulated
