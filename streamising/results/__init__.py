"""The value types that an estimator returns."""
