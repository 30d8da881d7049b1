"""One long matrix, a block of rows at a time, so that it may be on disk or on a cluster."""
