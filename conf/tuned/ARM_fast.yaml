# @package _global_
replay:
  sample_failures: false
  capacity: 10000
  demo_fraction: 0.5
framework:
  max_iterations: 10000
  replay_ratio: 16
rlbench:
  camera_resolution: [128, 128]
method:
  activation: relu
  discount: 0.97
  reward_scale: 0.01
  grad_clip_by: norm
  lr_decay_updates: 2000
  lr_restart_updates: 1000
  include_pose: true
  include_time: false
  memory: true

  qattention_network: marks
  attention_target: object
  qattention_filters: [16, 24, 32]
  qattention_batch_share: 0.5
  qattention_resolution: 64
  qattention_lr: 2.0e-3
  qattention_tau: 0.02
  qattention_lambda_qreg: 0.0
  qattention_grad_clip: 10.0
  attention_noise: 0.1

  pose_network: equivariant
  noisy_share: 0.25
  next_best_pose_actor_lr: 2.0e-3
  next_best_pose_actor_grad_clip: 10.0

  critic: residual
  critic_target: clamped
  next_best_pose_tau: 0.02
  next_best_pose_critic_lr: 2.0e-3
  next_best_pose_critic_grad_clip: 10.0
  alpha: 0.003
  actor_q_weight: 0.5
  actor_q_start: 800
  actor_q_normalised: true
  actor_q_on_demos: false

  attention_cloning_weight: 1.0
  pose_cloning_weight: 1.0
  self_imitation: true

  augment_looks: true
  augment_misses: true
  augment_pixels: 4
  crop_jitter: 2
