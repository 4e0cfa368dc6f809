#include "runtime/cuda/timings.hpp"

#include "runtime/cuda/queue.hpp"

namespace comet::cuda {

class Timings::BetweenEvents final : public Timing {
 public:
  BetweenEvents(Timings& owner, void* stream) : owner_(owner), stream_(stream) {}
  ~BetweenEvents() override {
    owner_.spare_events_.insert(owner_.spare_events_.end(), events_.begin(), events_.end());
  }
  BetweenEvents(const BetweenEvents&) = delete;
  BetweenEvents& operator=(const BetweenEvents&) = delete;

  void mark() {
    Context& context = owner_.context_;
    const Queue queue(context, stream_);
    CUevent_st* event = nullptr;
    if (owner_.spare_events_.empty()) {
      const Context::RelaxedScope scope(context);
      context.check(context.driver().cuEventCreate(&event, 0), "creating an event");
    } else {
      event = owner_.spare_events_.back();
      owner_.spare_events_.pop_back();
    }
    events_.push_back(event);
    context.check(context.driver().cuEventRecord(event, queue.stream()), "recording an event");
  }

  void stop() override { mark(); }

  std::optional<double> seconds() override {
    const Context::RelaxedScope scope(owner_.context_);
    float milliseconds = 0;
    const int status = owner_.cuEventElapsedTime(&milliseconds, events_.front(), events_.back());
    if (status == not_ready) return std::nullopt;
    owner_.context_.driver().check(status, "timing work");
    return milliseconds / 1e3;
  }

 private:
  Timings& owner_;
  void* stream_;
  std::vector<CUevent_st*> events_;
};

std::unique_ptr<Timing> Timings::start(void* stream) {
  auto timing = std::make_unique<BetweenEvents>(*this, stream);
  timing->mark();
  return timing;
}

}  // namespace comet::cuda
