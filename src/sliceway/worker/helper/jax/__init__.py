"""The helper's JAX part: the mesh, and compiling ahead of time."""
