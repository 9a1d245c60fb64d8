# @package _global_
defaults:
  - override /hydra/launcher: submitit_slurm
  - _self_

# The launcher's own defaults, an hour with no GPU and no requeue, would lose a run.
hydra:
  launcher:
    timeout_min: 1440
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 32
    signal_delay_s: 300
    max_num_timeout: 20
    additional_parameters:
      requeue: true
