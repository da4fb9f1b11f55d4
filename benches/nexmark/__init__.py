"""Nexmark's queries: a flow for each, the same in SQL, and how each engine is run on them."""
