"""The built-in tasks. Each module is named after its task and holds it as `TASK`."""
