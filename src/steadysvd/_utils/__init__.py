"""General utilities, independent of any decomposition."""
