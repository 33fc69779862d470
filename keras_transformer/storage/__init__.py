"""The formats in which this package stores its models and its runs."""
