"""From a file to a backbone's pixels: decoding, finding the face, aligning and resizing."""
