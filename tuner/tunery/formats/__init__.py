"""Readers and writers of the files that people bring and take away."""

from tunery.formats.sources import Source, Upload, read_workload
from tunery.formats.workload import MAX_EXPANSION, Entry, Skipped, Workload

__all__ = ["MAX_EXPANSION", "Entry", "Skipped", "Source", "Upload", "Workload", "read_workload"]
