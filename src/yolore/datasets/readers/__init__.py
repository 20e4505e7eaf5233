"""One parser module for each label format. `layouts` matches the parsed entries to image files."""
