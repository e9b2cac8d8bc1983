"""Starts the servers around the application. You would use your own deployment instead."""
