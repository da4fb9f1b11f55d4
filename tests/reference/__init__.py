"""A naive model of the flow language, and a generator of flows to check the engine against it.

It shares no code with the engine and has no batches, threads or incremental state: each stage is a plain function
from all of its input rows to all of its output rows.
"""
