"""`framework.runner=yarr`: training under YARR's runners. No other package imports YARR."""
