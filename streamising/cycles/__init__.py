"""The cycle statistics: evidence for edges from the order in which pairs of sites flip."""
