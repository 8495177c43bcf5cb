"""Obstacles without a model: ground removal, clustering and box fitting."""
