"""Blind rating by people: the pages that they fill in, and the scores of their files."""
