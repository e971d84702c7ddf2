"""Calls a compiled plan on a caller's arrays: one module for each kind of array.

Each is imported when such an array first arrives, so no array library is loaded for another's sake.
"""
