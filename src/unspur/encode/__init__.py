"""Images and phrases to vectors in one space, and the cache that keeps them."""
