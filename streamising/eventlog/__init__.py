"""The retained events, which are the source of truth, and readers of them."""
