"""Building data sets from unlabelled media, and finding label errors. It never imports PyTorch."""
