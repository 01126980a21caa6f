"""One module per format version. A released one never changes."""
