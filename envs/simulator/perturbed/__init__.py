"""The embedded simulator under `armkit eval --perturb`. Training never imports it."""
