# @package _global_
method:
  qattention_filters: [8, 8]
  pose_width: 8
  crop_shape: [8, 8]

  pose_coordinates: crop
  qattention_lambda_qreg: 1.0e-4
  reward_scale: 0.02
  alpha: 0.001
  discount: 0.8
