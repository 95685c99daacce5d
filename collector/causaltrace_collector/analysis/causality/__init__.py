"""Which events caused which: the edges between spans, and a trace's graph. Read `rules` first."""
