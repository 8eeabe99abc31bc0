"""Sequential tests that assume no Ising model: of triggers, silences and chatter.

A scan reads every event once, and stops where a test is due. The test then reads the event log.
"""
