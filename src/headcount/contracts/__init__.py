"""What every variant must satisfy, checked on a small float64 model with random weights."""
