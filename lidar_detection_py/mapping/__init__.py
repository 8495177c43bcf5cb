"""Making maps from recordings."""
