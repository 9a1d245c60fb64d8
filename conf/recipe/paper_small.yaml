# @package _global_
# The published losses and schedule, at a size for a CPU. docs/methods.md explains the changes.
rlbench:
  demos: 200
  camera_resolution: [64, 64]
replay:
  batch_size: 32
framework:
  training_iterations: 6000
  replay_ratio: 32
  save_freq: 500
  eval_freq: 500
  eval_episodes: 40
