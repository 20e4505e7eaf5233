"""The heads, with their label assignments and supervised losses."""
