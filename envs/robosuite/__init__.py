"""Three of robosuite's tasks. Like a backend from another package, this folder uses only public names."""
