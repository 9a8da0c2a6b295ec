"""A rectangle in a picture, whatever the picture's size."""

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of the picture's width and height."""
