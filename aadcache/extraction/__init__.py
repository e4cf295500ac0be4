"""Making a cache of features from images, or from someone else's arrays."""
