"""Inspecting and correcting results: one page, served locally with editing or written as a static report."""
