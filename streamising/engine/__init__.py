"""The composition of all inference state, the decision schedule, and reporting."""
