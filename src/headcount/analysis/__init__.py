"""Looking inside a finished run: what each head does, how much it matters, and where it looks."""
