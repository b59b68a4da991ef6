"""The child process that computes, and Slicer's end of the pipes to it."""
