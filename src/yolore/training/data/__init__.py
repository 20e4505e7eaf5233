"""The data pipeline, from labelled images to augmented batches on the device."""
