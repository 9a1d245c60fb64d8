recipe: fast
method:
  name: C2FARM
  discount: 0.9
  include_pose: false
  demo_augmentation: true
  demo_augmentation_every_n: 10
  self_imitation: true
  augment_shift: 0.1
  augment_yaw: 0.6
  grad_clip_by: norm
  lr_decay_updates: 2000
  voxel_sizes:
  - 4
  - 4
  bounds_offset:
  - 0.12
  rotation_resolution: 60.0
  image_crop_size: null
  activation: relu
  filters:
  - 2
  - 2
  voxel_positions: local
  lr: 0.003
  tau: 0.02
  grad_clip: 10.0
  lambda_weight_l2: 1.0e-06
  lambda_trans_qreg: 0.0
  lambda_rot_qreg: 0.0
  crop_augmentation: true
  cube_jitter: 0.2
  cloning_weight: 1.0
  angle_smoothing: 7.5
  exploration_temperature: 0.05
rlbench:
  task: reach_target
  demos: 1
  demo_path: null
  episode_length: 2
  cameras:
  - front
  camera_resolution:
  - 16
  - 16
  scene_bounds:
  - -0.3
  - -0.5
  - 0.6
  - 0.7
  - 0.5
  - 1.6
  backend: mujoco
  variation: null
  render_mode: opengl
  eval_demo_path: null
  depth_scale: null
  keypoints:
    stop_speed: 0.1
    stop_distance: 0.001
    stop_angle: 0.005
replay:
  batch_size: 2
  timesteps: 1
  prioritisation: false
  capacity: 20
  n_step: 1
  demo_fraction: 0.5
  use_disk: false
  use_gpu: null
  path: null
framework:
  runner: armkit
  training_iterations: 4
  demo_iterations: 2
  replay_ratio: 2.0
  transitions_before_train: 0
  random_steps: 0
  workers: inline
  ray_address: null
  train_envs: 1
  eval_envs: 1
  worker_timeout: 60.0
  worker_restarts: 3
  log_freq: 2
  save_freq: 4
  keep_checkpoints: 3
  eval_freq: 500
  eval_episodes: 1
  test_episodes: 0
  videos: 1
  tensorboard_logging: false
  csv_logging: true
  gpu: null
  env_gpu: null
  threads: null
  micro_batch: null
  precision: tf32
  compile: false
  logdir: runs
  seeds: 1
  start_seed: 0
  resume: false
  max_minutes: null
