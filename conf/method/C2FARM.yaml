name: C2FARM
