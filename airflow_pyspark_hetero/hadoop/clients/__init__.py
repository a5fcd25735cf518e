"""Programs that hold a client of the cluster's, each run as a child process.

The libraries take their user and their Kerberos settings from the process environment, which we must
not change, and a call into them cannot be interrupted. A child has its own environment and can be ended.
"""
