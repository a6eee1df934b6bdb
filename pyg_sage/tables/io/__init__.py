"""Files and data frames in and out, with no guess at what their columns mean."""
