"""Side-scan recordings: reading XTF, and detecting and georeferencing contacts. The `sonar` extra."""
