// Fails each of the runtime's allocations in turn. It replaces operator new, so it is a program of its own.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>
#include <numeric>

#include "runtime/host/host_device.hpp"
#include "tests/runtime/program.hpp"

namespace {

thread_local long until_failure = -1;

}  // namespace

// NOLINTBEGIN(*-no-malloc,misc-new-delete-overloads): these stand in for the standard ones.
void* operator new(std::size_t size) {
  void* memory = until_failure >= 0 && until_failure-- == 0 ? nullptr : std::malloc(size + 1);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept { return std::malloc(size + 1); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc,misc-new-delete-overloads)

namespace comet::test {
namespace {

Buffer buffer_of(std::vector<float>& values) {
  return {reinterpret_cast<std::byte*>(values.data()), values.size() * sizeof(float)};
}

/// Runs `call`, and says whether it returned. A tap takes a throw to mean that nothing has changed hands.
template <typename Call>
bool returns(Call call) {
  try {
    call();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

TEST(Allocation, NoFailureLosesATensor) {
  std::vector<float> values(20 * tile_values);
  std::iota(values.begin() + tile_values * 19, values.end(), 1.0F);
  long failures = 0;
  for (bool failed = true; failed; ++failures) {
    PagePool pool(std::size_t{64} << 20, 0);
    const Workers workers;
    HostDevice device(&pool, workers);
    Program program(&device, {.method = Method::lossless, .verify = true});
    std::vector<float> restored(values.size());
    const PlaceId place = program.policy.add({.role = Role::linear});
    Runtime& runtime = program.runtime;

    Handle handle;
    Verdict verdict = Verdict::keep;
    until_failure = failures;
    returns([&] {
      handle = runtime.save(0, floats_view(buffer_of(values).size));
      runtime.label(handle, {place, Role::linear});
      verdict = runtime.idle(handle.tensor, buffer_of(values), true);
    });
    returns([&] { runtime.begin_backward(); });
    const auto restore = [&] { runtime.restore(handle.tensor, buffer_of(restored)); };
    // A script that catches the error may run backward again.
    const bool is_back = verdict != Verdict::release || returns(restore) || returns(restore);
    runtime.forget(handle);
    returns([&] { runtime.end_backward(); });
    failed = std::exchange(until_failure, -1) < 0;

    ASSERT_TRUE(is_back) << failures;
    ASSERT_TRUE(verdict == Verdict::keep || restored == values) << failures;
    ASSERT_TRUE(failed || verdict == Verdict::release);
    ASSERT_TRUE(runtime.records().empty()) << failures;
    ASSERT_EQ(runtime.ledger().held(), 0) << failures;
  }
  EXPECT_GT(failures, 20);
}

}  // namespace
}  // namespace comet::test
