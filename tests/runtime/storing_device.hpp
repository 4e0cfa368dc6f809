// A base for test devices that only store.
#pragma once

#include <stdexcept>

#include "runtime/device.hpp"

namespace comet::test {

class StoringDevice : public Device {
 public:
  std::size_t estimate(const Spec&, const Buffer&) override { refuse(); }
  void perturb(const Spec&, const Buffer&, const Buffer&) override { refuse(); }
  Statistics measure(DType, const Buffer&) override { refuse(); }
  std::vector<Statistics> measure_channels(DType, const Buffer&, std::size_t, std::uint64_t) override {
    refuse();
  }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error("this device only stores"); }
};

}  // namespace comet::test
