"""`armkit demos calibrate`: fitting a fixed camera's extrinsics to the gripper's motion in demos."""
