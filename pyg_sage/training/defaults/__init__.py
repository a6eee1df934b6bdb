"""Settings picked from the graph, for when none are given."""
