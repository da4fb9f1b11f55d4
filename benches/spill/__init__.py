"""The inputs and the peers of the `spill` section."""
