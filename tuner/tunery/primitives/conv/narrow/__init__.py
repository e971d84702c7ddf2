"""Convolutions whose sums are short: first layers, depthwise and grouped ones.

They do little arithmetic for the bytes they move, so each kernel reads and writes its
channels-last tensors once, and keeps the filter in registers.
"""
