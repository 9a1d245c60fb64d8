"""ROS 1 and ROS 2 bags, read through `rosbags` with no ROS installed."""
