# @package _global_
defaults:
  - ARM_paper_small
  - BC_paper
  - _self_
