# What each setting was in a version 1 run unless its command said otherwise; under a later recipe, in that
# recipe's first runs. Later entries win.
# Old runs resume under these values, so never change one. List a new setting here with the value that
# gives the behaviour from before it existed, and add a step to RUN_CONFIG in formats.py.

- settings:
    method: {discount: 0.99, include_pose: false, demo_augmentation: true, demo_augmentation_every_n: 10}
    rlbench: {demos: 10, demo_path: null, episode_length: 10, cameras: [front],
      camera_resolution: [128, 128], scene_bounds: [-0.3, -0.5, 0.6, 0.7, 0.5, 1.6], variation: null,
      render_mode: opengl, eval_demo_path: null, depth_scale: null, keypoints.stop_speed: 0.1,
      keypoints.stop_distance: 0.001, keypoints.stop_angle: 0.005, keypoints.rule: stops,
      keypoints.path_distance: 0.015, keypoints.path_angle: 0.15, gripper_threshold: 0.5,
      check_calibration: false, goals: false, tasks: [], goal_encoder: sentence-transformers/all-MiniLM-L6-v2,
      keypoints.skip_glitches: false, holdout: 0.0, max_step: null, max_tilt: null, max_turn: null,
      demo_counts: []}
    replay: {batch_size: 128, timesteps: 1, prioritisation: true, capacity: 100000, n_step: 1,
      demo_fraction: null, sample_failures: true, use_disk: false, use_gpu: null, path: null}
    framework: {runner: armkit, training_iterations: 40000, demo_iterations: 0, replay_ratio: 128.0,
      transitions_before_train: 200, random_steps: 0, workers: inline, ray_address: null, train_envs: 1,
      eval_envs: 1, worker_timeout: 60.0, worker_restarts: 3, log_freq: 100, save_freq: 100,
      keep_checkpoints: 3, eval_freq: 1000, eval_episodes: 25, test_episodes: 100, videos: 1,
      tensorboard_logging: true, csv_logging: true, gpu: auto, env_gpu: null, threads: null,
      micro_batch: null, precision: tf32, compile: false, logdir: runs, seeds: 1, start_seed: null,
      resume: false, refill_replay: false, max_minutes: null, max_episodes: null, init_from: null,
      wandb_logging: false, wandb_project: null}

- recipe: fast
  settings:
    rlbench: {camera_resolution: [64, 64]}
    replay: {batch_size: 16, prioritisation: false, capacity: 20000, demo_fraction: 0.35}
    framework: {training_iterations: 2000, demo_iterations: 500, replay_ratio: 8.0,
      transitions_before_train: 0, save_freq: 500, eval_freq: 500, eval_episodes: 40}

- recipe: paper_small
  settings:
    rlbench: {demos: 200, camera_resolution: [64, 64]}
    replay: {batch_size: 32}
    framework: {training_iterations: 6000, replay_ratio: 32.0, save_freq: 500, eval_freq: 500,
      eval_episodes: 40}

- methods: [ARM, BC]
  settings:
    method: {self_imitation: false, augment_shift: 0.0, augment_yaw: 0.0, grad_clip_by: value,
      lr_decay_updates: 0, activation: lrelu, crop_shape: [16, 16], published_crop: false,
      qattention_network: twin, qattention_filters: [16, 16], qattention_norm: null, qattention_lr: 0.0005,
      qattention_tau: 0.005, qattention_weight_decay: 1.0e-05, qattention_lambda_qreg: 1.0e-07,
      qattention_grad_clip: 5.0, attention_noise: 0.0, pose_network: conv, q_conf: true, pose_width: 32,
      position_noise: 0.004, rotation_noise: 0.08, next_best_pose_critic_lr: 0.0025,
      next_best_pose_critic_weight_decay: 1.0e-05, next_best_pose_critic_grad_clip: 5.0,
      next_best_pose_tau: 0.005, next_best_pose_actor_lr: 0.001, next_best_pose_actor_weight_decay: 1.0e-05,
      next_best_pose_actor_grad_clip: 5.0, alpha: 0.05, alpha_lr: 0.0001, alpha_auto_tune: false,
      learn_from_reward: true, reward_scale: 1.0, critic_target: soft, actor_q_weight: 1.0,
      actor_q_start: 0, actor_q_normalised: false, actor_q_on_demos: true, attention_cloning_weight: 0.0,
      pose_cloning_weight: 0.0, augment_pixels: 0, crop_jitter: 0, include_time: true, augment_looks: false,
      augment_misses: false, attention_target: pose, crop_points: 128, qattention_batch_share: 1.0,
      qattention_window: null, action_bounds: demos, pose_coordinates: world}

- methods: [ARM, BC]
  recipe: fast
  settings:
    method: {discount: 0.9, self_imitation: true, augment_shift: 0.1, augment_yaw: 0.6, grad_clip_by: norm,
      lr_decay_updates: 2000, activation: relu, qattention_network: compact,
      qattention_filters: [16, 24, 32], qattention_lr: 0.002, qattention_tau: 0.02,
      qattention_lambda_qreg: 0.0, qattention_grad_clip: 10.0, attention_noise: 0.1, pose_network: point,
      next_best_pose_critic_lr: 0.002, next_best_pose_critic_grad_clip: 10.0, next_best_pose_tau: 0.02,
      next_best_pose_actor_lr: 0.002, next_best_pose_actor_grad_clip: 10.0, alpha: 0.003,
      reward_scale: 0.01, critic_target: clamped, actor_q_weight: 0.5, actor_q_start: 800,
      actor_q_normalised: true, actor_q_on_demos: false, attention_cloning_weight: 1.0,
      pose_cloning_weight: 1.0, augment_pixels: 4, crop_jitter: 2}

- methods: [ARM, BC]
  recipe: paper_small
  settings:
    method: {qattention_filters: [8, 8], pose_width: 8, crop_shape: [8, 8], pose_coordinates: crop,
      qattention_lambda_qreg: 0.0001, reward_scale: 0.02, alpha: 0.001, discount: 0.8}

- methods: [BC]
  settings:
    method: {learn_from_reward: false, attention_cloning_weight: 1.0, pose_cloning_weight: 1.0}
    replay: {prioritisation: false}
    framework: {train_envs: 0}

- methods: [BC]
  recipe: fast
  settings:
    method: {self_imitation: false}

- methods: [C2FARM, QTE]
  settings:
    method: {self_imitation: false, augment_shift: 0.0, augment_yaw: 0.0, grad_clip_by: value,
      lr_decay_updates: 0, voxel_sizes: [16, 16], bounds_offset: [0.15], rotation_resolution: 5.0,
      image_crop_size: 64, activation: lrelu, filters: [64, 64, 64], voxel_positions: world, lr: 0.0005,
      tau: 0.0025, grad_clip: 0.01, lambda_weight_l2: 1.0e-06, lambda_trans_qreg: 1.0, lambda_rot_qreg: 1.0,
      crop_augmentation: true, cube_jitter: 0.75, cloning_weight: 0.0, angle_smoothing: 0.0,
      exploration_temperature: 0.0, include_time: true, augment_looks: false, augment_misses: false,
      voxel_features: plain, double_q: true}

- methods: [C2FARM, QTE]
  recipe: fast
  settings:
    method: {discount: 0.9, self_imitation: true, augment_shift: 0.1, augment_yaw: 0.6, grad_clip_by: norm,
      lr_decay_updates: 2000, voxel_sizes: [16, 12], bounds_offset: [0.12], image_crop_size: null,
      activation: relu, filters: [8, 16, 32], voxel_positions: local, lr: 0.003, tau: 0.02, grad_clip: 10.0,
      lambda_trans_qreg: 0.0, lambda_rot_qreg: 0.0, cube_jitter: 0.2, cloning_weight: 1.0,
      angle_smoothing: 7.5, exploration_temperature: 0.05}
    rlbench: {camera_resolution: [80, 80]}
    replay: {demo_fraction: 0.5}
    framework: {demo_iterations: 800, replay_ratio: 16.0}

- methods: [QTE]
  settings:
    method: {tree_search_breadth: 3, tree_during_act: true, tree_during_update: false}
