"""Checks that a demo's calibration, images and poses agree with each other. `calibration.py` runs them."""
