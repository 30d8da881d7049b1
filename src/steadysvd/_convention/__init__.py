"""The rule that makes singular vectors and eigenvectors unique."""
