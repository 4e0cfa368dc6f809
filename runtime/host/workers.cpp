#include "runtime/host/workers.hpp"

#include <atomic>
#include <exception>

namespace comet {
namespace {

struct Work {
  std::size_t count;
  const std::function<void(std::size_t)>& job;
  std::atomic<std::size_t> next{0};
  std::atomic_flag failed;
  std::exception_ptr failure;
};

void drain(void* argument) noexcept {
  auto& work = *static_cast<Work*>(argument);
  try {
    for (std::size_t index = work.next++; index < work.count; index = work.next++) work.job(index);
  } catch (...) {
    if (!work.failed.test_and_set()) work.failure = std::current_exception();
  }
}

}  // namespace

void Workers::share_out(std::size_t count, const std::function<void(std::size_t)>& job) const {
  Work work{count, job};
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
  team(drain, &work, threads, 0);
  if (work.failure) std::rethrow_exception(work.failure);
}

}  // namespace comet
