"""One module for each command. They hold no numerics, and import heavy parts only when run."""
