"""The passes over matrix products and their loops: instructions, rings, masks, and the overlap with other work."""
