"""What is decided for a grid before its passes: tile sizes and their costs, and the grids that are added to it."""
