"""Questions about a system other than its response in time."""
