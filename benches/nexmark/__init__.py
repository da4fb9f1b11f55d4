"""Nexmark's queries that need no join of two streams: a flow for each, and the same in SQL."""
