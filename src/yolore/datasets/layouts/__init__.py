"""Matching label files to images and splits, independently of the label format."""
