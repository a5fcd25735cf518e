"""Hadoop as a client sees it: its configuration, Kerberos and its file systems."""
