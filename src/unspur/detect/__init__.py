"""Find shortcuts. Arrays in, arrays out."""
