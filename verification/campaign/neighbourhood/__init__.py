"""Certifies a subject around its examples: those of its rules, of declared patterns, or a user's models."""
