#include "codec/validate.hpp"

#include <cmath>
#include <stdexcept>
#include <string>

#include "codec/codec.hpp"
#include "codec/format/layout.hpp"
#include "codec/widths.hpp"

namespace comet {
namespace {

const char* window_fault(const Window& window) {
  if (window.input_width == 0 || window.inner == 0) return "a window needs an input width and an inner size";
  for (std::size_t axis = 0; axis < 2; ++axis) {
    if (window.output[axis] == 0 || window.kernel[axis] == 0 || window.stride[axis] == 0 ||
        window.dilation[axis] == 0) {
      return "a window's output, kernel, stride and dilation must be positive";
    }
  }
  if (std::uint64_t{window.kernel[0]} * window.kernel[1] > format::patch_symbol) {
    return "a window has at most 65,535 places";
  }
  if (std::uint64_t{window.dilation[0]} * window.input_width > INT32_MAX || window.dilation[1] > INT32_MAX) {
    return "a window's places must be less than 2^31 apart";
  }
  return nullptr;
}

const char* bound_fault(const Spec& spec) {
  if (spec.bound_kind > BoundKind::by_block) return "unknown kind of bound";
  if (spec.bound_kind == BoundKind::by_block &&
      (spec.encoding != Encoding::bounded || spec.lorenzo || !spec.channels.bounds.empty())) {
    return "only bounded, without lorenzo or channels, takes bounds by block";
  }
  if (!std::isfinite(spec.bound) || spec.bound < 0) return "a bound must be finite and not negative";
  if (spec.channels.bounds.empty()) return nullptr;
  if (spec.encoding == Encoding::pointwise || (spec.encoding == Encoding::bounded && spec.lorenzo)) {
    return "pointwise and lorenzo take no bounds by channel";
  }
  if (spec.channels.bounds.size() > INT32_MAX) return "there must be fewer than 2^31 channels";
  return spec.channels.inner == 0 ? "a channel's inner size must be positive" : nullptr;
}

const char* encoding_fault(const Spec& spec) {
  if (spec.type > DType::bits64) return "unknown type";
  if (spec.encoding > Encoding::minifloat) return "unknown encoding";
  if (spec.encoding == Encoding::exact) return nullptr;
  if (spec.encoding == Encoding::window_index) {
    return spec.type == DType::bits64 ? window_fault(spec.window) : "window indices are 64 bits wide";
  }
  if (spec.encoding == Encoding::mask && spec.type == DType::bits8 && spec.width != 0) return nullptr;
  if (!is_float(spec.type)) return "this encoding needs a floating-point type";
  if (spec.encoding == Encoding::mask) return nullptr;
  if (spec.encoding == Encoding::minifloat)
    return spec.minifloat > Minifloat::fp8 ? "unknown minifloat" : nullptr;
  return bound_fault(spec);
}

const char* width_fault(const Spec& spec) {
  if (least_width(spec) == 0) {
    return "only mask, window_index, pointwise, and bounded without lorenzo or channels have a fixed rate";
  }
  if (spec.width < least_width(spec)) return "the width is less than the encoding needs";
  return spec.width > most_width(spec) ? "the width is more than the encoding can use" : nullptr;
}

}  // namespace

const char* spec_fault(const Spec& spec) {
  const char* fault = encoding_fault(spec);
  return fault != nullptr || spec.width == 0 ? fault : width_fault(spec);
}

const char* segment_fault(const Spec& spec, std::uint64_t first, std::uint64_t count) {
  if (first % tile_values != 0) return "a segment starts at a multiple of tile_values";
  if (count > max_segment_values) return "a segment holds at most max_segment_values";
  return spec_fault(spec);
}

const char* segment_fault(const Spec& spec, std::uint64_t first, std::span<const std::byte> values) {
  const char* fault = segment_fault(spec, first, values.size() / size_of(spec.type));
  return fault != nullptr ? fault : span_fault(spec.type, values);
}

const char* span_fault(DType type, std::span<const std::byte> values) {
  if (values.size() % size_of(type) != 0) return "the bytes are not a whole number of values";
  if (reinterpret_cast<std::uintptr_t>(values.data()) % size_of(type) != 0) {
    return "the values are not aligned to their type";
  }
  return nullptr;
}

void require(const char* fault) {
  if (fault != nullptr) throw std::invalid_argument(std::string("codec: ") + fault);
}

void validate(const Spec& spec) { require(spec_fault(spec)); }

}  // namespace comet
