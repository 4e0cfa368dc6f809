// Trains a small CNN on Fashion-MNIST with cuDNN. It knows nothing of libcomet.
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <string_view>

#include "examples/cudnn/network.hpp"

namespace {

using namespace example;

constexpr const char* usage =
    "usage: cudnn_train FOLDER [legacy|backend] [own_relu] [steps=N] [batch=N] [layers=N] [channels=N]\n"
    "FOLDER holds train-images-idx3-ubyte and train-labels-idx1-ubyte, unzipped.\n";
constexpr std::size_t pixels = std::size_t{side} * side;

std::vector<std::uint8_t> read_idx(const std::string& path, int dimensions) {
  const std::shared_ptr<std::FILE> file(std::fopen(path.c_str(), "rb"), [](std::FILE* open) {
    if (open) std::fclose(open);
  });
  if (!file) throw std::runtime_error("cannot read " + path + "; is it unzipped?");
  std::vector<std::uint8_t> bytes;
  for (int byte = 0; (byte = getc_unlocked(file.get())) != EOF;)
    bytes.push_back(static_cast<std::uint8_t>(byte));
  const int header = 4 + 4 * dimensions;
  if (std::ssize(bytes) < header || bytes[2] != 8 || bytes[3] != dimensions)
    throw std::runtime_error(path + " is no IDX file of bytes");
  bytes.erase(bytes.begin(), bytes.begin() + header);
  return bytes;
}

bool take(std::string_view argument, std::string_view name, int& value) {
  if (!argument.starts_with(name)) return false;
  const char* end = argument.data() + argument.size();
  const auto parsed = std::from_chars(argument.data() + name.size(), end, value);
  return parsed.ptr == end && parsed.ec == std::errc() && value > 0;
}

void train(const std::string& folder, const Options& options, int steps) {
  const auto images = read_idx(folder + "/train-images-idx3-ubyte", 3);
  const auto labels = read_idx(folder + "/train-labels-idx1-ubyte", 1);
  const auto batch = static_cast<std::size_t>(options.batch);
  if (labels.size() < batch || images.size() != labels.size() * pixels)
    throw std::runtime_error("too few images, or not one for each label");
  for (const std::uint8_t label : labels) {
    if (label >= classes) throw std::runtime_error("a label is above 9");
  }
  Network network(options);
  std::vector<float> inputs(batch * pixels);
  for (int step = 0; step < steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    const std::size_t first = static_cast<std::size_t>(step) % (labels.size() / batch) * batch;
    for (std::size_t index = 0; index < inputs.size(); ++index)
      inputs[index] = static_cast<float>(images[first * pixels + index]) / 255;
    network.forward(inputs);
    const double loss = network.loss(std::span(labels).subspan(first, batch));
    std::size_t unused = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&unused, &total));
    network.backward();
    check(cudaDeviceSynchronize());
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("step %d loss %.6f seconds %.4f bytes_after_forward %zu\n", step + 1, loss, time.count(),
                total - unused);
  }
  std::printf("weights %016" PRIx64 "\n", network.digest());
}

}  // namespace

int main(int count, char** arguments) {
  Options options;
  int steps = 100;
  bool understood = count > 1 && arguments[1][0] != '-';
  for (int index = 2; index < count; ++index) {
    const std::string_view each = arguments[index];
    options.backend |= each == "backend";
    options.own_relu |= each == "own_relu";
    understood &= each == "backend" || each == "own_relu" || each == "legacy" ||
                  take(each, "steps=", steps) || take(each, "batch=", options.batch) ||
                  take(each, "layers=", options.layers) || take(each, "channels=", options.channels);
  }
  if (!understood) return std::fputs(usage, stderr), 2;
  try {
    train(arguments[1], options, steps);
  } catch (const std::exception& error) {
    return std::fprintf(stderr, "cudnn_train: %s\n", error.what()), 1;
  }
}
