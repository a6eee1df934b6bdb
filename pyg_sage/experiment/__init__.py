"""The harness of the scripts in experiments/."""
