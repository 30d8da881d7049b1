"""The solvers, one for each public engine name. ``_core/protocols.py`` has their contracts."""
