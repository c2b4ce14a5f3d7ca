"""One solver for the quadratic program behind every kernel machine."""
