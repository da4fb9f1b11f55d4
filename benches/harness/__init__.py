"""What the sections share: running and measuring programs, the peers, and the report."""
