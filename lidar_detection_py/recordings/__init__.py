"""Bags, folders of scans and tables, as users have them."""
