# The settings that a release's files lack, by the version of its config.yaml, with the values that give that
# release's behaviour. Its runs act and resume under these values, so never change one.
# List a new setting under the last release, for every method or for the `methods` that have it.

1:
- settings:
    rlbench: {keypoints.rule: stops, keypoints.path_distance: 0.015, keypoints.path_angle: 0.15,
      gripper_threshold: 0.5, check_calibration: false, goals: false, tasks: [], holdout: 0.0,
      goal_encoder: sentence-transformers/all-MiniLM-L6-v2}
    replay: {sample_failures: true}
    framework: {refill_replay: false, max_episodes: null, init_from: null, wandb_logging: false,
      wandb_project: null}
- methods: [ARM, BC]
  settings:
    method: {include_time: true, augment_looks: false, augment_misses: false, attention_target: pose,
      crop_points: 128, qattention_batch_share: 1.0, qattention_window: null, action_bounds: demos}
- methods: [C2FARM, QTE]
  settings:
    method: {include_time: true, augment_looks: false, augment_misses: false, voxel_features: plain,
      double_q: true}

10:
- settings:
    rlbench: {keypoints.skip_glitches: false, max_step: null, max_tilt: null, max_turn: null, demo_counts: [],
      pass_through: false}
    framework: {max_iterations: null}
- methods: [ARM, BC, C2FARM, QTE]
  settings:
    method: {lr_restart_updates: 0}
- methods: [ARM, BC]
  settings:
    method: {memory: false, noisy_share: 1.0, qattention_resolution: null, pose_coordinates: world,
      critic: sac, exploration_radius: 0.1}
