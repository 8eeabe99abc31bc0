"""Per-site regression: sufficient statistics, rate models, the solver and diagnostics."""
