"""The store of a live service: checkpoints and the journal."""
