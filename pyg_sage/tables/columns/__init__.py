"""From the columns of a table to features: their types, what is learnt of them, their encodings."""
