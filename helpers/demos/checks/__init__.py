"""Checks that a demo's calibration, images and poses agree (run by `calibration.py`), and that demos do."""
