"""Many runs as one: `sweep` and `compare`."""
