# The default. Measures how sensitive the gradient is to each saved tensor,
# and spends the allowed noise where it saves the most memory.
version: 1
method: auto

# Variance added to the gradient, over its variance between minibatches.
# 0.02 is as noisy as a batch that is 2% smaller. More noise, less memory.
gradient_noise: 0.02

# entropy is smaller; fixed_rate is faster, and never makes the host wait for a GPU.
# auto takes fixed_rate on a GPU, and entropy on the CPU.
format: auto

# auto computes the results of cheap operators, such as norms and activations,
# again in backward, and does not store them; and more only to meet a limit.
# all computes whole blocks again, as checkpointing does. none stores everything.
recompute: auto

# Do only what it takes to keep the whole job within 20GiB, or 90% of the device.
memory_limit: none

# Stored bytes can move from a GPU to the host, and from the host to a file in offload_dir.
# auto moves them only to meet a limit; or write always, or none.
offload: auto
offload_dir: none

# Compress only as much as it takes to keep saved tensors within 6GiB, or 50% of the device.
memory_budget: none

min_tensor_size: 64KiB  # a smaller tensor is left alone
min_ratio: 1.2          # so is one that would shrink less; 0 stores everything

# Exceptions, by the names that `cometctl report` shows. The first match wins.
# rules:
#   - match: {module: "head.*"}
#     use: exact
#   - match: {op: Convolution, field: input}
#     use: {relative_bound: 0.25}  # times the RMS; or absolute_bound
