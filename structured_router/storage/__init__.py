"""Conversation stores, and the migrations of stored data."""
