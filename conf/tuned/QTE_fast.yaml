# @package _global_
defaults:
  - C2FARM_fast
