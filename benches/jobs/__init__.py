"""The extra inputs and the peers of the `jobs` section."""
