"""The public array functions."""
