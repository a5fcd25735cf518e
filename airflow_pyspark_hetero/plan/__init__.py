"""What spark-submit is given. Nothing here has a side effect."""
