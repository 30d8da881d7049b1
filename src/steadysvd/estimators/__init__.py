"""Statistics on tables and texts. Only the estimator classes load scikit-learn."""
