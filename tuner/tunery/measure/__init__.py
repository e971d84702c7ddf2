"""Verifies and times plans on a device."""
