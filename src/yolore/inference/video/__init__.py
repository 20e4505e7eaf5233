"""Video files, streams and cameras. These modules are imported on demand, since PyAV loads slowly."""
