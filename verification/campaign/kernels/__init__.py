"""Campaigns whose patterns are operators, and which test the runtimes themselves."""
