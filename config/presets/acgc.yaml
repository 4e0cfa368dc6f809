# AC-GC (Evans and Aamodt, NeurIPS 2021): the loosest bounds under which SGD's
# bound on the loss grows by no more than a factor of 1 + e2.
version: 1
method: acgc
acgc:
  e2: 1           # squared gradient error allowed, over the squared gradient
  interval: 100   # the most steps between two samples
  window: 10      # samples in the moving average
  codec: bounded  # or autoquant; autoquantz, which leaves out zeros; or autocusz, which predicts
