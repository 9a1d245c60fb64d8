"""LeRobot data sets of versions 2 and 3, read without LeRobot."""
