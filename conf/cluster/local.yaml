# @package _global_
defaults:
  - override /hydra/launcher: submitit_local
  - _self_

hydra:
  launcher:
    timeout_min: 1440
