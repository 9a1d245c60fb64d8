# @package _global_
defaults:
  - ARM_fast
  - BC_paper
  - _self_
method:
  self_imitation: false
