"""Conversion of state words, time units and timestamps, shared by logs, MQTT and the CLI."""
