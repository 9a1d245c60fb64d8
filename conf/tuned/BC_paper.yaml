# @package _global_
replay:
  prioritisation: false
framework:
  train_envs: 0
