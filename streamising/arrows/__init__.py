"""Directed influence: when each site's hazard model is fitted, and the status of each arrow."""
