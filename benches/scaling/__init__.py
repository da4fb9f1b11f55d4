"""The inputs, the flows and the runs of the `scaling` section."""
