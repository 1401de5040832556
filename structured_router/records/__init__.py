"""Frozen records and protocols, which every other layer shares."""
