"""Devices, threads, kernel loading and caches."""
