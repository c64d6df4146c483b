"""Knowing when a question was already answered."""
