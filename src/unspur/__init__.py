"""Name the shortcuts an image classifier learned, and repair it."""
