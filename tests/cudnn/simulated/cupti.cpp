// A simulated CUPTI. With SIMULATED_CUPTI_BUSY set, it has another subscriber.
#pragma GCC visibility push(default)
#include <cupti_callbacks.h>
#pragma GCC visibility pop

#include <atomic>
#include <cstdlib>

#include "tests/cuda/simulator/simulator.hpp"

namespace {

std::atomic<CUpti_CallbackFunc> subscribed = nullptr;
void* context = nullptr;

void tell(const char* function, const char* kernel) {
  for (const auto site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    const CUpti_CallbackData data{.callbackSite = site, .functionName = function, .symbolName = kernel};
    // Another thread may unsubscribe at any moment.
    if (const CUpti_CallbackFunc callback = subscribed)
      callback(context, CUPTI_CB_DOMAIN_DRIVER_API, 0, &data);
  }
}

}  // namespace

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback, void* userdata) {
  if (subscribed != nullptr || std::getenv("SIMULATED_CUPTI_BUSY") != nullptr)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscribed = callback;
  context = userdata;
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&subscribed);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
                              CUpti_CallbackDomain domain) {
  if (subscriber == nullptr || domain != CUPTI_CB_DOMAIN_DRIVER_API) return CUPTI_ERROR_INVALID_PARAMETER;
  comet::simulator::observe_calls(enable != 0 ? tell : nullptr);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  comet::simulator::observe_calls(nullptr);
  subscribed = nullptr;
  return CUPTI_SUCCESS;
}
