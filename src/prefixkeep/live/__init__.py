"""Doors that talk to real endpoints: the proxy, the gateway test and the probe."""
