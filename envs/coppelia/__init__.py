"""RLBench's tasks in CoppeliaSim. RLBench and PyRep are imported only once the pre-flight has passed."""

SIMULATOR = "coppelia"
