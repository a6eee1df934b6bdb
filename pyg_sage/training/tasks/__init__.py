"""What is learnt: each task's batches, loss and scores."""
