"""The application that a task group shares, and a try of one job on it."""
