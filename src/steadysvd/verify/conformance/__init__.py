"""The conformance kit: hard inputs for a port of the convention, and their evaluation."""
