"""Active shape fitting: look for the boundary along the surface's normals, and fit the model to what is found."""
