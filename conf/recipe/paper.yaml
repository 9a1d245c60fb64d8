# @package _global_
# The published settings are the defaults, so this recipe changes nothing.
