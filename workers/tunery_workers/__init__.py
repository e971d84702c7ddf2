"""Runs the tuning loop on a Ray cluster's devices. Nothing here touches the database."""
