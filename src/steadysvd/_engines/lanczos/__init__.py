"""Restarted block Lanczos iteration."""
