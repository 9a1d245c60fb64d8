# @package _global_
method:
  qattention_filters: [8, 8]
  pose_width: 8
  crop_shape: [8, 8]

  pose_coordinates: crop
  reward_scale: 0.02
  discount: 0.8

  # These keep their published weight beside the smaller reward, image and batch.
  alpha: 0.001
  qattention_lambda_qreg: 1.0e-4
