"""The checks. Each returns findings and prints nothing."""
