"""Carries out the core's steps with asyncio."""
