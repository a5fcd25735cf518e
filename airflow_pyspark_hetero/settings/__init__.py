"""What the user and the site ask for, checked and frozen. Nothing here touches the cluster."""
