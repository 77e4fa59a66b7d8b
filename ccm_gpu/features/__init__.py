"""From images to vectors: cues describe each image, and their stages are fitted and then encode it."""
