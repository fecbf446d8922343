"""From what the user types to a plain, checked config."""
