"""`armkit demos export`: demos as a LeRobot data set of version 3, written without LeRobot."""
