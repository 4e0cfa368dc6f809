/* The core's C ABI, through which a tap reports the life of saved tensors.
 *
 * Every function is thread-safe. One that returns `int` gives a negative number on failure, and
 * comet_last_error() says why. */
#ifndef LIBCOMET_INTERPOSER_COMET_H
#define LIBCOMET_INTERPOSER_COMET_H

/* NOLINTBEGIN(modernize-*): this header is C. */
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { COMET_FAILED = -1, COMET_BAD_POLICY = -2 };
enum { COMET_MOST_DUE = 14 };
enum { COMET_WANTS_WATCH = 1, COMET_WANTS_GRADIENTS = 2, COMET_WANTS_NOISE = 4, COMET_WANTS_LAYERS = 8 };

/* Dense memory. `device` is -1 on the host, a CUDA device's number, or -2 for any other. */
typedef struct comet_buffer {
  void* data;
  uint64_t size;
  void* stream;
  int32_t device;
  int32_t type; /* comet::DType; read only where values are measured. */
} comet_buffer;

typedef struct comet_handle {
  uint64_t tensor, reader;
} comet_handle;

/* What some roles need to know of their reader; see codec/spec.hpp and policy/place.hpp. */
typedef struct comet_reading {
  float low, high, inside, outside;
  uint32_t input_width, inner, output[2], kernel[2], stride[2], padding[2], dilation[2];
  uint64_t channels, channel_inner, row_length;
} comet_reading;

/* comet::GradientPart. */
typedef struct comet_gradient {
  uint64_t parameter, node, size, coordinates;
} comet_gradient;

/* comet::LayerOperands. */
typedef struct comet_layer {
  comet_buffer input, output_gradient, input_gradient, weight_gradient, weight_error;
  comet_buffer momentum, scales, scale_gradients, inverse_deviations;
  uint64_t place, batch, positions, group_inner, groups_persist;
  double overlap;
} comet_layer;

typedef struct comet_totals {
  uint64_t steps, tensors_stored, saved_bytes, stored_bytes;
  double encode_seconds, decode_seconds, sampling_seconds;
} comet_totals;

const char* comet_last_error(void);
const char* comet_simd_target(void);

/* Reads the policy, from LIBCOMET_POLICY if `policy` is null. Returns 0 under `method: off`, else 1. */
int comet_start(const char* policy, const char* tap, const char* framework);
/* Writes the report's last line and the summary. Stored tensors can still be restored. */
int comet_finish(void);
int comet_warn(const char* topic, const char* message);
/* `team` is the address of the framework's GOMP_parallel, or null. */
int comet_set_context(void* team, uint32_t threads, uint64_t rank);
int comet_get_totals(comet_totals* totals);
/* Returns 0 if the policy promises gradients that are identical, bit for bit. */
int comet_is_lossy(void);
/* Serves PyTorch's large host tensors from the warm pool. Returns whether it does. */
int comet_torch_use_pool(void);
/* Lets the core store CUDA tensors, in memory from PyTorch's allocator for `device_type`. Calls no CUDA. */
int comet_torch_use_cuda(const char* device_type);
/* Runs the self-test of the buffer's device with no lock held. Otherwise its first tensor does, under lock.
 */
int comet_test_device(const comet_buffer* buffer);
int comet_note_device_peak(uint64_t bytes);

/* Returns the new place's number. */
int comet_add_place(const char* module, const char* source, const char* op, const char* field,
                    const char* role);
int comet_forget_place(uint32_t place);

/* `handle->tensor` names the storage's record, or is 0 for a new one. */
int comet_save(comet_handle* handle, uint64_t storage_size, int32_t type, const char* type_name,
               const int64_t* shape, uint32_t dimensions);
int comet_label(const comet_handle* handle, uint32_t place, const comet_reading* reading);
void comet_forget(const comet_handle* handle);

/* Each returns a count. `comet_due` writes at most COMET_MOST_DUE; the other, at most `room` of them. */
int comet_due(uint64_t* tensors);
int comet_unsettled(uint64_t* tensors, uint64_t room);
/* Returns a comet::Verdict. */
int comet_idle(uint64_t tensor, const comet_buffer* buffer, int last_call);
/* Waits, with no lock held, for the device that blocked this thread's last `comet_idle` or `comet_catch_up`.
 */
int comet_wait(void);
/* Returns whether `memory_budget` is set. If so, `comet_victim` is to be called after each round of offers.
 * It names a tensor to restore, if it is stored, and to offer at the last call; or 0 when all is well. */
int comet_has_budget(void);
int comet_victim(uint64_t* tensor);
/* The size of the device of which `memory_budget` may be a share. */
int comet_set_capacity(uint64_t bytes);
int comet_restore(uint64_t tensor, const comet_buffer* target);
int comet_note_read(const comet_handle* handle);
int comet_keep_restored(uint64_t tensor);

/* Returns what the tap is to show of this pass, as a sum of COMET_WANTS_*; see runtime/sampling/sampler.hpp. */
int comet_begin_backward(int can_sample);
int comet_end_backward(int complete, double sampling_seconds);
/* To be called after that, until it returns 0; with `comet_wait` in between. */
int comet_catch_up(void);

int comet_is_probed(uint64_t tensor);
/* With no `source`, it starts from the stored copy. */
int comet_perturb(uint64_t tensor, const comet_buffer* source, const comet_buffer* target);
/* Each returns 0 if the error is already known to be not worth carrying further. */
int comet_inject(uint64_t tensor, uint64_t target, const comet_buffer* error);
int comet_carry(uint64_t source, uint64_t target, const comet_buffer* error);
int comet_finish_node(uint64_t node);
int comet_add_gradients(const comet_gradient* gradients, uint64_t count, const comet_buffer* coordinates);
int comet_add_split(uint64_t parameter, const comet_buffer* difference);
int comet_add_layer(const comet_layer* layer);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
