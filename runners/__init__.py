"""Everything that runs an agent. docs/architecture.md gives the order of its layers."""
