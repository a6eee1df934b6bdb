"""Makes a graph of tables: its ids, edges, labels and features."""
