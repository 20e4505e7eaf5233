"""Model files: yolore's native format, and the importers and exporters of other formats."""
