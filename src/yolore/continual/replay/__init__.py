"""Selection of the old images to replay."""
