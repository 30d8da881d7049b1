"""Verification and canonicalization of factors that another program computed."""
