"""What a sceptic would try before a graph network. Reports show their scores."""
