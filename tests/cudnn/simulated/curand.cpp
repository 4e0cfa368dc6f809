// A simulated cuRAND, for programs that link to it and draw nothing. It refuses every call.
#pragma GCC visibility push(default)
#include <curand.h>
#pragma GCC visibility pop

curandStatus_t curandCreateGenerator(curandGenerator_t* /*generator*/, curandRngType_t /*rng_type*/) {
  return CURAND_STATUS_NOT_INITIALIZED;
}
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t /*generator*/,
                                                  unsigned long long /*seed*/) {
  return CURAND_STATUS_NOT_INITIALIZED;
}
curandStatus_t curandGenerateUniform(curandGenerator_t /*generator*/, float* /*outputPtr*/, size_t /*num*/) {
  return CURAND_STATUS_NOT_INITIALIZED;
}
