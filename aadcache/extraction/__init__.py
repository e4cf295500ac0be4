"""Stage one: from images, or from someone else's arrays, to a cache."""
