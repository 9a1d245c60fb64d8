"""What must be true of a take whose calibration, images and poses are right. `calibration.py` applies it."""
