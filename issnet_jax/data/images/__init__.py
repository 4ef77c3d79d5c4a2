"""Image decoding: from a file or an array to 8-bit RGB pixels."""
