"""Turns atoms and their arithmetic into kernel source and machine code."""
