"""Plays scenarios against a driver."""
