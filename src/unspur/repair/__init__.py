"""Repair a classifier. Arrays in, arrays out."""
