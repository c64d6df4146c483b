"""Measures of chats, with their intervals and significance tests."""
