"""Turns requests into tasks, and carries tasks to workers."""
