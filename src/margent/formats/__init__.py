"""The files that margent reads and writes."""
