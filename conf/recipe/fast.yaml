# @package _global_
rlbench:
  camera_resolution: [64, 64]
replay:
  batch_size: 16
  capacity: 20000
  prioritisation: false
  demo_fraction: 0.35
framework:
  workers: auto
  threads: 1
  training_iterations: 2000
  demo_iterations: 500
  transitions_before_train: 0
  replay_ratio: 8
  log_freq: 100
  save_freq: 500
  eval_freq: 500
  eval_episodes: 40
