"""The default critic. It learns from practice which change to the cloned policy's action pays."""
