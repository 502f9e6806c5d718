"""From an edited list back to bytes, and the report of what changed."""
