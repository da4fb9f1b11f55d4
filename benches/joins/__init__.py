"""The interval and `asof` joins of the `joins` section, as flows and as DuckDB SQL, with their inputs."""
