"""What scripts/measure and scripts/prove both run."""
