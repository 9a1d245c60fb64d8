"""Everything that runs an agent. Order: report, yarr > train > evaluate > play > policy."""
