"""A trained model, the preparation of its input, and its files."""
