// Has Darknet train a residual network to tell the width of noisy stripes. Darknet's own commands seed from
// the clock, so no two of their runs could be compared. It prints what examples/cudnn does.
//
//   darknet_train STEPS BATCH CHANNELS BLOCKS ACTIVATION
#include <math.h>
#include <stdint.h>

#include "darknet.h"

enum { side = 32, classes = 4 };

static network* build(int batch, int channels, int blocks, const char* activation) {
  const char* layer =
      "[convolutional]\nbatch_normalize=1\nfilters=%d\nsize=%d\nstride=1\npad=1\nactivation=%s\n";
  FILE* description = tmpfile();
  fprintf(description, "[net]\nbatch=%d\nsubdivisions=1\nwidth=%d\nheight=%d\nchannels=1\n", batch, side,
          side);
  fprintf(description, "learning_rate=0.02\nmomentum=0.9\ndecay=0.0005\npolicy=constant\n");
  fprintf(description, layer, channels, 3, activation);
  for (int block = 0; block < blocks; ++block) {
    fprintf(description, layer, channels, 3, activation);
    fprintf(description, layer, channels, 3, "linear");
    fprintf(description, "[shortcut]\nfrom=-3\nactivation=%s\n", activation);
  }
  fprintf(description, layer, classes, 1, "linear");
  fprintf(description, "[avgpool]\n[softmax]\n");
  fflush(description);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(description));
  return load_network(path, NULL, 0);
}

static void draw_batch(network* net) {
  memset(net->truth, 0, sizeof(float) * net->batch * classes);
  for (int sample = 0; sample < net->batch; ++sample) {
    const int label = sample % classes;
    const float phase = rand_uniform(0, 6);
    net->truth[sample * classes + label] = 1;
    for (int index = 0; index < side * side; ++index)
      net->input[sample * side * side + index] =
          sinf(index % side * (label + 1) / 2.0F + phase) + rand_uniform(-1, 1);
  }
}

/// A hash of all that Darknet would save.
static uint64_t digest(network* net) {
  FILE* file = tmpfile();
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  save_weights(net, path);
  uint64_t hash = 0xCBF29CE484222325;
  for (int byte = 0; (byte = getc(file)) != EOF;) hash = (hash ^ (uint64_t)byte) * 0x100000001B3;
  return hash;
}

int main(int count, char** arguments) {
  if (count != 6) return fputs("usage: darknet_train STEPS BATCH CHANNELS BLOCKS ACTIVATION\n", stderr), 2;
  cuda_set_device(0);
  srand(1);
  network* net = build(atoi(arguments[2]), atoi(arguments[3]), atoi(arguments[4]), arguments[5]);
  for (int step = 1; step <= atoi(arguments[1]); ++step) {
    draw_batch(net);
    const double start = what_time_is_it_now();
    const float loss = train_network_datum(net) / net->batch;
    size_t unused = 0;
    size_t total = 0;
    if (cudaDeviceSynchronize() != cudaSuccess || cudaMemGetInfo(&unused, &total) != cudaSuccess) return 1;
    printf("step %d loss %.6f seconds %.4f bytes_after_step %zu\n", step, loss, what_time_is_it_now() - start,
           total - unused);
  }
  printf("weights %016llx\n", (unsigned long long)digest(net));
}
