"""Models for graphs with types, times or edge features."""
