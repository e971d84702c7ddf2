"""The service: its store, its dispatcher, its API and the command line."""
