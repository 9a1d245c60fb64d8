"""`armkit demos import`: images and a CSV, ROS bags, LeRobot data sets and robomimic files, to demos."""
