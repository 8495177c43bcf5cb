"""Scoring poses and boxes against a reference."""
