# @package _global_
rlbench:
  camera_resolution: [80, 80]
replay:
  batch_size: 16
  demo_fraction: 0.5
framework:
  training_iterations: 2000
  demo_iterations: 800
  replay_ratio: 16
  eval_freq: 500
method:
  activation: relu
  discount: 0.9
  include_pose: true
  include_time: false
  voxel_sizes: [16, 12]
  bounds_offset: [0.12]
  filters: [8, 16, 32]
  voxel_positions: local
  voxel_features: relief
  image_crop_size: null

  lr: 3.0e-3
  lr_decay_updates: 2000
  tau: 0.02
  double_q: false
  grad_clip: 10.0
  grad_clip_by: norm
  lambda_trans_qreg: 0.0
  lambda_rot_qreg: 0.0

  cloning_weight: 1.0
  angle_smoothing: 7.5
  self_imitation: true
  exploration_temperature: 0.05

  augment_looks: true
  augment_misses: true
  augment_shift: 0.1
  augment_yaw: 0.6
  cube_jitter: 0.2
