"""The planner, which selects the engines, and the executor, which runs them."""
