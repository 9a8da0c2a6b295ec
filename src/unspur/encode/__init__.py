"""Images and phrases to vectors in one space, and the device and input pipeline of all networks."""
