"""`armkit demos import`: folders of images, a CSV of poses and a calibration file, to demos."""
