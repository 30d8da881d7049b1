"""The types, validation and tolerances that every layer shares."""
