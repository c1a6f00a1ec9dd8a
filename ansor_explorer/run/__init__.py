"""The objects that users hold (`Run`, `Program`, `Sketch`), and the driver of a live search."""
