# COMET (Jin et al., VLDB 2022): bounds the error of convolutions' activations so that the
# error of each weight gradient stays a small part of the momentum, and computes the
# results of pooling, normalisation and activation layers again.
version: 1
method: comet
comet:
  interval: 1000             # the most steps between two samples; halved while bounds move
  momentum_fraction: 0.01    # allowed deviation, over the momentum's mean magnitude
  coefficient: 0.32          # the paper's a
  loss: mean                 # the paper's L, of the output gradient; largest gives far tighter bounds
  spatial_correction: false  # true counts the output positions too
  lorenzo: true              # predict each value from its neighbours, as SZ does
